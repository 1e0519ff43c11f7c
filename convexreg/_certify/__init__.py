"""The judge. It decides what is optimal, and imports no solver."""
