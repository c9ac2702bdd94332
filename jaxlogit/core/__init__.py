"""Sums over blocks of rows on a device: the only code that touches the data during a fit."""
