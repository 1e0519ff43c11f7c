"""The piecewise-quadratic losses in the dual: SMO, and an active-set polish."""
