"""The estimators that take a raw table, and tune themselves."""
