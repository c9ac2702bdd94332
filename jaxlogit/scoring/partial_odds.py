"""The scorer of a model with partial proportional odds."""

from jaxlogit.scoring.scorer import Scorer


class PartialOddsScorer(Scorer):
    """Its family gives each row cutpoints of its own, which the likelihood alone does not show.

    So code that rewrites a plain scorer from its likelihood must not take this one for such.
    """
