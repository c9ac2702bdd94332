"""The columns of terms, where groups absorb whatever is constant within them."""

from collections.abc import Sequence
from itertools import combinations

from jaxlogit.design.formula import Coding, code_terms


def code_terms_within_groups(
    terms: Sequence[tuple[str, ...]],
    intercept: bool,
    categorical: frozenset[str],
    characteristics: Sequence[str],
) -> list[list[Coding]]:
    """Code terms as `code_terms` does, given that groups absorb whatever is constant in them.

    So `mode:income` leaves out the reference mode, as it would after a term `income`.
    """
    written = set(map(frozenset, terms))
    absorbed: dict[frozenset[str], tuple[str, ...]] = {}
    for term in terms:
        constant = [name for name in term if name in characteristics]
        if len(constant) == len(term):
            continue  # such a term stays, and is reported as aliased
        for size in range(1, len(constant) + 1):
            parts = combinations(constant, size)
            absorbed |= {frozenset(part): part for part in parts if frozenset(part) not in written}
    if not absorbed:
        return code_terms(terms, intercept, categorical)
    every = sorted([*terms, *absorbed.values()], key=len)
    codings = dict(zip(every, code_terms(every, intercept, categorical), strict=True))
    return [codings[term] for term in terms]
