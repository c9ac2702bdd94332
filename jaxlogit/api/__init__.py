"""The functions that fit from Python."""
