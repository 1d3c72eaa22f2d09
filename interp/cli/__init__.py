"""The command line: argument parsing and printing only."""

from interp.cli.dispatch import main

__all__ = ["main"]
