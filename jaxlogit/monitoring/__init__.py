"""How a model holds up on later rows: the stability of its inputs and scores, and its metrics."""
