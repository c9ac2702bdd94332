"""Results as text and HTML, for the terminal, notebooks and the report."""
