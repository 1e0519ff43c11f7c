"""The problem stated in CVXPY, and CVXPY's solvers."""
