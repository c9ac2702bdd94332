"""Tests of several coefficients at once, and the Wald columns that result tables share."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, ndtr, ndtri

from jaxlogit.arrays import Array

WALD, RATIO, PENALISED_RATIO = "Wald", "likelihood ratio", "penalised likelihood ratio"


@dataclass(frozen=True)
class HypothesisTest:
    """A chi-squared test. The statistic and the p-value are NaN where it cannot be made."""

    kind: str
    df: int
    statistic: float
    p_value: float

    @classmethod
    def of(cls, kind: str, df: int, statistic: float) -> "HypothesisTest":
        statistic = float(statistic) if df else np.nan
        return cls(kind, int(df), statistic, float(chdtrc(df, statistic)))


def normal_quantile(level: float) -> float:
    return float(ndtri(0.5 + level / 2))


def wald_columns(estimates: Array, errors: Array, level: float) -> dict[str, Array]:
    """Return estimates with their z tests against 0 and their intervals."""
    half = normal_quantile(level) * errors
    with np.errstate(all="ignore"):
        p_values = 2 * ndtr(-np.abs(estimates / errors))
    return {
        "estimate": estimates,
        "std_error": errors,
        "p_value": p_values,
        "ci_low": estimates - half,
        "ci_high": estimates + half,
    }


def probability_columns(estimates: Array, errors: Array, level: float) -> dict[str, Array]:
    """Return probabilities with intervals made on the log-odds scale, which stay inside 0 to 1."""
    with np.errstate(all="ignore"):
        half = normal_quantile(level) * errors / (estimates * (1 - estimates))
        factor = np.exp(np.where(errors == 0, 0.0, np.minimum(half, 700.0)))
        low, high = (estimates / (estimates + (1 - estimates) * f) for f in (factor, 1 / factor))
    return {"estimate": estimates, "std_error": errors, "ci_low": low, "ci_high": high}
