"""Internal: the solvers. They only propose candidates; ``form.grading`` judges them."""
