"""Optimisers. Each sees only an objective and returns a status, never a message.

`loop` is the one loop. `newton`, `lbfgs`, `descent` and `continuation` each choose its parts.
"""
