"""Files: saved models, and tables of data."""
