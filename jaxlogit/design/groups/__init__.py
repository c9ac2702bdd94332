"""The columns that put rows into groups: random and absorbed factors, clusters and survey units."""
