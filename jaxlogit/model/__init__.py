"""The fitted model that users hold, and the steps that build it."""
