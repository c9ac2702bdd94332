"""The table of a paper: variables and levels, counts, and odds ratios with their intervals."""
