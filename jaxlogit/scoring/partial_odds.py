"""The scorer of a model with partial proportional odds."""

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError
from jaxlogit.likelihoods.partial_odds import NON_PROPORTIONAL, row_cutpoints
from jaxlogit.scoring.scorer import RowInputs, Scorer


class PartialOddsScorer(Scorer):
    """Its family gives each row cutpoints of its own, which the likelihood alone does not show.

    So code that rewrites a plain scorer from its likelihood must not take this one for such.
    """

    def _require_defined(self, inputs: RowInputs, values: Array) -> None:
        if inputs.z_direction is not None:  # otherwise crossed cutpoints were put back in order
            own = row_cutpoints(inputs.z, self.family.n_predictors, self.family.cutpoints)
            crossed = (np.diff(own, axis=0) <= 0).any(axis=0) & np.isnan(values).any(axis=0)
            if crossed.any():
                raise InputError(
                    f"{inputs.scope.table.locate(int(crossed.argmax()))}: this row's cutpoints "
                    "cross, so a class between them would have a negative probability, and a "
                    "separated fit cannot put them back in order. Check the row's values of the "
                    f"terms in `{NON_PROPORTIONAL}`, or pool the levels that are separated and fit "
                    "again."
                )
        super()._require_defined(inputs, values)
