"""The fitted model, and the steps from a table to it."""
