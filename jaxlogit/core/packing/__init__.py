"""Packs observations into chunks of a few shapes, which is what the kernels read."""
