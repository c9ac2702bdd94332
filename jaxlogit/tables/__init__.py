"""Columns, tables and batches of them, and expressions over their columns. Nothing here imports JAX."""
