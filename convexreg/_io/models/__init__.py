"""Model files."""

from convexreg._io.models.files import load, save

__all__ = ["load", "save"]
