"""Optimisers. Each sees only an objective and returns a status, never a message."""
