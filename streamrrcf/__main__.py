"""Runs the command line as `python -m streamrrcf`."""

import sys

from streamrrcf.cli import main

if __name__ == "__main__":
    sys.exit(main())
