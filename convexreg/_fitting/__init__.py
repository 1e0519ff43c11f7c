"""Whole fits: one solve, many classes, cross-validation, comparisons."""
