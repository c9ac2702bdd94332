"""Runs the command line as `python -m jaxlogit`."""

from jaxlogit.app.cli import main

main()
