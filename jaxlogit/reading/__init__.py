"""From files and frames to tables of typed columns. Nothing here imports JAX."""
