"""A fitted model as one SQL query that scores a table."""
