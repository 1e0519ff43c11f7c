"""The user's tables and arrays, read into numeric matrices."""
