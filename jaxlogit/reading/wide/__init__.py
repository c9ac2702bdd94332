"""Sources with one row for each choice, read as one row for each alternative."""
