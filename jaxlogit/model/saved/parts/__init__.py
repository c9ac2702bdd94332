"""The schemas of what single features add to format 2."""
