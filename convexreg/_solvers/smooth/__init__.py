"""The smooth losses: one linear system, or Newton's method."""
