"""The checks that turn a solver's vectors into a bound, or into a verdict.

A witness is a point of a cone that solves some linear equations. ``linear`` checks one exactly, for
systems whose entries are the user's own numbers. ``conic`` checks one to rounding, for what
CVXPY has compiled: those entries are rounded already, and curved cones have no exact arithmetic.
"""
