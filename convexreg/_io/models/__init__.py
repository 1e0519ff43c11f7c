"""Model files, and the tables that the command line reads."""

from convexreg._io.models.files import load, save

__all__ = ["load", "save"]
