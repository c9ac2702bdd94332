"""Finds the estimates, on arrays: aliased columns, the optimum, penalty paths and refits."""
