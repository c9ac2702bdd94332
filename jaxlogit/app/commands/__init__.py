"""Commands that work on finished runs."""
