"""``python -m convexreg``."""

from convexreg.cli import main

if __name__ == "__main__":
    main()
