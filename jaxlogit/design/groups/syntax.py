"""Finds the signs of a formula that lie outside all its brackets."""

import re
from collections.abc import Iterator

from jaxlogit.design.formula import masked


def outside_brackets(text: str, sign: str) -> Iterator[tuple[int, int]]:
    """Yield where the pattern `sign` matches with no bracket open."""
    depth = 0
    for found in re.finditer(rf"[(\[{{]|[)\]}}]|({sign})", masked(text)):
        if found[1] is None:
            depth += 1 if found[0] in "([{" else -1
        elif not depth:
            yield found.span()


def split_at(text: str, sign: str) -> list[str]:
    edges = [0, *(edge for span in outside_brackets(text, sign) for edge in span), len(text)]
    return [text[start:stop].strip() for start, stop in zip(edges[::2], edges[1::2], strict=True)]
