"""The covariance under a design of strata and PSUs, by linearisation (Binder, 1983)."""

from dataclasses import replace

import numpy as np

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError, counted, listing
from jaxlogit.estimation.optimum import Optimum
from jaxlogit.inference.covariance import sandwich
from jaxlogit.inference.covariance.estimate import (
    CovarianceEstimate,
    require_whole_groups,
    with_unmeasured,
)
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.records import Note, ResultTable
from jaxlogit.settings.survey import SurveySettings
from jaxlogit.tables.evaluate import Scope
from jaxlogit.tables.table import as_labels
from jaxlogit.training.sampling.numbering import Partition, partition_of, row_at
from jaxlogit.training.sampling.survey_design import N_SAMPLED, PSU, STRATUM, psu_role
from jaxlogit.training.solution import Solution
from jaxlogit.training.training import Training

_KEY = "inference.survey"
# As in R, a stratum with less than this part of its population left out was taken whole.
_NONE_LEFT_OUT = 1e-7


def linearised(solution: Solution, survey: SurveySettings) -> CovarianceEstimate:
    """Sum, within each stratum, the squared deviations of the PSUs' scores from their mean.

    A PSU with no fitted row has a score of zero, and counts towards that mean.
    """
    training, optimum = solution.training, solution.optimum
    strata = partition_of(training.batches, _column(training, STRATUM))
    psus = _psus(training)
    n_sampled = strata.of_part(_column(training, N_SAMPLED))
    left_out = 1 - _sampling_fractions(training, strata, n_sampled)
    lonely = (n_sampled == 1) & (left_out > _NONE_LEFT_OUT)
    notes = _lonely_notes(training, survey, strata, lonely)
    factors = left_out * n_sampled / np.maximum(n_sampled - 1, 1)
    # The scores of all PSUs add up to zero, so to centre a lonely one on them is to take nothing away.
    of_means = np.where(lonely & (survey.lonely == "centre"), 0.0, factors / n_sampled)
    squares, totals = _sums_of_scores(optimum, psus, strata, factors)
    middle = squares - (totals.T * of_means) @ totals
    df = survey.df or psus.n_parts - strata.n_parts
    if df < 1:
        raise InputError(
            f"the fitted rows lie in {counted(psus.n_parts, 'PSU')}, one in each of their strata, "
            "which leaves no degrees of freedom. Check the columns of the design, or widen the filter.",
            _KEY,
        )
    covariance = replace(Covariance.of(optimum, sandwich.sandwich(optimum, middle)), df=df)
    directions = sandwich.unmeasured_directions(optimum, squares, psus.of_row)
    estimate = with_unmeasured(solution, covariance, directions, "PSU")
    design: ResultTable = {"strata": [strata.n_parts], "psus": [psus.n_parts], "df": [df]}
    return CovarianceEstimate(estimate.covariance, notes + estimate.notes, {"survey": design})


def _sums_of_scores(
    optimum: Optimum, psus: Partition, strata: Partition, factors: Array
) -> tuple[Array, Array]:
    """Return the PSUs' squared scores summed with their strata's factors, and the strata's totals."""
    stratum_of = psus.of_part(strata.of_row)
    if psus.n_parts > len(psus.of_row) / 2:  # mostly single rows, whose scores need not be formed
        squares = sandwich.cluster_score_squares(optimum, *psus, factors[stratum_of])
        return squares, np.vstack([scores for _, scores in sandwich.score_blocks(optimum, *strata)])
    size = len(optimum.free)
    squares, totals = np.zeros((size, size)), np.zeros((strata.n_parts, size))
    for numbers, scores in sandwich.score_blocks(optimum, *psus):
        squares += (scores.T * factors[stratum_of[numbers]]) @ scores
        np.add.at(totals, stratum_of[numbers], scores)
    return squares, totals


def _column(training: Training, name: str) -> Array:
    return np.concatenate(training.batches.collect(lambda batch: batch[name]))


def _psus(training: Training) -> Partition:
    role, n_rows = psu_role(training.recipe), training.batches.n_rows
    if training.latent_groups is not None and role != "psu":
        raise InputError(
            "rows that share a random effect or a segment were not drawn one by one. Name the PSUs: "
            "the column of the outermost groups, or one whose units hold whole groups.",
            f"{_KEY}.psu",
        )
    if role is None:
        return Partition(np.arange(n_rows), n_rows)
    psus = partition_of(training.batches, _column(training, PSU))
    named = "psu" if role == "psu" else "strata"
    if expression := training.recipe.roles.get(named):
        require_whole_groups(training, {expression.text: psus.of_row}, expression.key)
    return psus


def _stratum_name(training: Training, row: int) -> str:
    expression = training.recipe.roles["strata"]
    labels = as_labels(Scope(row_at(training.batches, row)).column(expression))
    return labels.levels[labels.codes[0]]


def _sampling_fractions(training: Training, strata: Partition, n_sampled: Array) -> Array:
    """Return the part of each stratum's population of PSUs that is in the sample."""
    fpc, batches = training.recipe.roles.get("fpc"), training.batches
    if fpc is None:
        return np.zeros(strata.n_parts)
    values = np.concatenate(batches.collect(lambda batch: Scope(batch).numbers(fpc)))
    if (row := strata.first_row_that_differs(values)) is not None:
        raise InputError(
            f"{row_at(batches, row).locate(0)}: {fpc.text!r} varies within a stratum. Give all the "
            "rows of a stratum the number of PSUs in its population, and name the `strata`.",
            fpc.key,
        )
    given = strata.of_part(values).astype(np.float64)
    are_fractions = given.max() <= 1
    impossible = given < 0 if are_fractions else given < n_sampled
    if impossible.any():
        row = int(impossible[strata.of_row].argmax())
        raise InputError(
            f"{row_at(batches, row).locate(0)}: {fpc.text!r} is {values[row]:g}, and the sample has "
            f"{counted(n_sampled[strata.of_row[row]], 'PSU')} in this stratum. Give the number of PSUs "
            "in the population for every stratum, or else the fraction sampled for every stratum.",
            fpc.key,
        )
    return given if are_fractions else n_sampled / given


def _lonely_notes(
    training: Training, survey: SurveySettings, strata: Partition, lonely: Array
) -> list[Note]:
    """Refuse the strata of one PSU, or say what was done with them."""
    if not lonely.any() or survey.strata is None:
        return []
    rows = strata.of_part(np.arange(len(strata.of_row)))[lonely]
    names = listing([_stratum_name(training, row) for row in rows], 8)
    which = f"stratum {names} of {survey.strata!r} has"
    if len(rows) > 1:
        which = f"strata {names} of {survey.strata!r} each have"
    if survey.lonely == "error":
        raise InputError(
            f"{which} only one PSU, and a variance needs two. If rows were removed from the file, "
            "put them back and use `data.filter`. Otherwise join the stratum to a similar one, or set "
            "`lonely: centre` (cautious) or `lonely: certainty` (for a PSU that had to be drawn).",
            f"{_KEY}.lonely",
        )
    treatment = {
        "centre": "It is compared with the mean of all PSUs, which errs towards wider intervals.",
        "certainty": "It is taken to have been drawn with certainty, and so adds no variance.",
    }
    return [
        Note(kind="lonely_psu", message=f"The {which} only one PSU. {treatment[survey.lonely]}")
    ]
