"""Stepwise selection of whole terms by AIC or BIC, from the full model and in both directions."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from jaxlogit import progress
from jaxlogit.arrays import Array
from jaxlogit.design.encoder import FormulaEncoder, Term
from jaxlogit.design.encodings import Supervised, is_evidence
from jaxlogit.design.term_subsets import encoder_for, recipe_without
from jaxlogit.errors import InputError, suggest
from jaxlogit.estimation.optimum import Optimum, find_optimum
from jaxlogit.likelihoods.builtin import is_built_in
from jaxlogit.records import ResultTable
from jaxlogit.settings import SolverSettings
from jaxlogit.solvers.result import Status
from jaxlogit.training.fallback import with_room
from jaxlogit.training.solution import solve
from jaxlogit.training.training import Training

KEY = "model.select"
ALIASED, WRONG_SIGN, INFINITE = "aliased", "wrong sign", "no finite estimate"
_NO_CHANGE = 1e-7

Terms = frozenset[Term]


class Step(NamedTuple):
    """A row of `selection.csv`."""

    action: str
    term: str
    reason: str
    change: float
    """Of the criterion."""


@dataclass(frozen=True, eq=False)
class _Fit:
    terms: Terms
    criterion: float
    """Infinite where the model has no single maximum."""
    estimates: Array
    """Infinite where separated."""


class _Models:
    """The models that have some of the full one's terms. Each is fitted at most once."""

    def __init__(self, training: Training) -> None:
        encoder, settings = training.encoder, training.settings.model.select
        assert isinstance(encoder, FormulaEncoder) and settings is not None
        self._training, self._encoder = training, encoder
        own = {":".join(term) for term in training.recipe.formulas[""].terms}
        self.terms = [term for term in encoder.terms if not term.predictor and term.name in own]
        self.kept = {self._named(name) for name in settings.keep}
        self._price = 2.0 if settings.by == "aic" else float(np.log(training.totals.weight))
        solution = solve(training, in_fold=True)
        self._problem, self._full = solution.problem, solution.optimum
        self._covariance = None
        if self._full.hessian is not None and not (self._full.limit or len(self._full.at_bound)):
            self._covariance = self._full.to_user(self._full.inverse_information)
        self.fit, self._wald = cache(self._fit), cache(self._wald_statistic)

    def _named(self, name: str) -> Term:
        factors = sorted(part.strip() for part in name.split(":"))
        for term in self.terms:
            if name == term.name or f"C({name})" == term.name or factors == sorted(term.factors):
                return term
        choices = [term.name for term in self.terms]
        raise InputError(
            f"the formula has no term {name!r}. {suggest(name, choices)}", f"{KEY}.keep"
        )

    def is_aliased(self, term: Term) -> bool:
        return all(column in self._problem.aliased for column in term.positions.tolist())

    def _columns_without(self, terms: Terms) -> list[int]:
        """Return the columns that a model of `terms` lacks, with any `isnull` that marks them."""
        encoder = self._encoder
        lacking = [term for term in self.terms if term not in terms]
        others = set(encoder.terms).difference(lacking)
        filled = {name for t in others for f in t.factors for name in encoder.encodings[f].fills}
        marks = self._training.recipe.indicators()
        lacking += [t for t in others if t.name in marks and marks[t.name] not in filled]
        return [column for term in lacking for column in term.positions.tolist()]

    def _parameters_without(self, terms: Terms) -> Array:
        lacking = self._problem.layout.indices_of(self._columns_without(terms))
        return np.intersect1d(lacking, self._problem.free)

    def _hidden_parameters(self, terms: Terms) -> int:
        """A weight of evidence has one coefficient, but each of its bins was fitted to the outcome."""
        recipe, count = self._training.recipe, 0
        for factor in {factor for term in terms for factor in term.factors}:
            encoding = self._encoder.encodings[factor]
            chosen = recipe.encoding_of(recipe.factors[factor])
            if isinstance(encoding, Supervised) and not chosen.cross_fitted:
                count += max(encoding.n_bins - 2, 0) * len(encoding.classes)
        return count

    def _optimum(self, terms: Terms) -> Optimum:
        if not (columns := self._columns_without(terms)):
            return self._full
        used = self._problem.used.copy()
        used[:, columns] = False
        problem, start = self._problem.restricted(used), None
        if self._covariance is not None and problem.is_convex:
            # The best that the full model's quadratic approximation can do without those columns.
            lacking, estimates = self._parameters_without(terms), self._full.estimates
            start = estimates - self._covariance[:, lacking] @ self._precision_times(lacking)
            start[lacking] = 0.0
            start = problem.basis.from_user(start)
        optimum = find_optimum(problem, SolverSettings(), start=start)
        if optimum.status != Status.CONVERGED and start is not None:
            return find_optimum(problem, SolverSettings())
        return optimum

    def _fit(self, terms: Terms) -> _Fit:
        optimum = self._optimum(terms)
        if optimum.status != Status.CONVERGED:
            return _Fit(terms, np.inf, np.zeros(self._problem.layout.size))
        n_parameters = len(optimum.problem.free) + self._hidden_parameters(terms)
        estimates = optimum.estimates
        if optimum.limit:
            estimates = np.where(optimum.limit.infinite, np.inf, estimates)
        return _Fit(terms, self._price * n_parameters - 2 * optimum.log_likelihood, estimates)

    def _precision_times(self, indices: Array) -> Array:
        assert self._covariance is not None
        block = self._covariance[np.ix_(indices, indices)]
        scale = np.sqrt(block.diagonal())
        estimates = self._full.estimates[indices] / scale
        return np.linalg.lstsq(block / scale / scale[:, None], estimates)[0] / scale

    def _wald_statistic(self, terms: Terms) -> tuple[float, int]:
        """Return about how much deviance a model has over the full one, and its parameters."""
        lacking = self._parameters_without(terms)
        statistic = float(self._full.estimates[lacking] @ self._precision_times(lacking))
        return statistic, len(self._problem.free) - len(lacking) + self._hidden_parameters(terms)

    def least_change(self, before: Terms, after: Terms) -> float:
        """Return a change of the criterion that a step will all but surely not get below.

        A Wald statistic nears the likelihood ratio as the rarest class grows. Where it is small, or
        where leaving out a term could free an aliased column, every step has to be fitted.
        """
        aliased = any(not self.is_aliased(t) and self._has_aliased(t) for t in self.terms)
        if self._covariance is None or aliased:
            return -np.inf
        totals = self._training.totals
        fewest = min(totals.n_rows, totals.class_weights.min(initial=totals.weight))
        doubt = max(0.1, 10 / np.sqrt(fewest))
        (old, n_old), (new, n_new) = self._wald(before), self._wald(after)
        if doubt >= 1:
            return -np.inf
        return new - old - doubt * abs(new - old) + self._price * (n_new - n_old)

    def _has_aliased(self, term: Term) -> bool:
        return not self._problem.aliased.keys().isdisjoint(term.positions.tolist())

    def against_evidence(self, fit: _Fit) -> dict[Term, float]:
        """Return the weights of evidence whose coefficient is not positive and finite."""
        family, layout = self._training.family, self._problem.layout
        if not is_built_in(family.likelihood) or family.n_classes != 2:
            return {}
        faults, sign = {}, -1 if self._training.outcome.baseline else 1
        for term in self.removable(fit.terms):
            if len(term.factors) == 1 and is_evidence(self._encoder.encodings[term.name]):
                slope = sign * fit.estimates[layout.indices_of(term.positions)[-1]]
                if not 0 < slope < np.inf:
                    faults[term] = slope
        return faults

    def removable(self, terms: Terms) -> list[Term]:
        """Return the terms that need not stay, and that no interaction among `terms` contains."""
        interactions = [set(term.factors) for term in terms if len(term.factors) > 1]
        return [
            term
            for term in self.terms
            if term in terms
            and term not in self.kept
            and not any(set(term.factors) < factors for factors in interactions)
        ]

    def neighbours(self, terms: Terms) -> Iterator[Terms]:
        """Yield the models one step away. An interaction comes back only after all its margins."""
        for term in self.removable(terms):
            yield terms - {term}
        absent = [term for term in self.terms if term not in terms]
        for term in absent:
            lacks_margin = any(set(other.factors) < set(term.factors) for other in absent)
            if not (lacks_margin or self.is_aliased(term)):
                yield terms | {term}


def _best_neighbour(models: _Models, current: _Fit) -> _Fit | None:
    """Return the model one step away with the least criterion and right signs, if it is better."""
    bounds = {t: models.least_change(current.terms, t) for t in models.neighbours(current.terms)}
    best, least = None, -_NO_CHANGE
    for terms in sorted(bounds, key=bounds.__getitem__):
        if bounds[terms] >= least:
            break
        fit = models.fit(terms)
        if fit.criterion - current.criterion < least and not models.against_evidence(fit):
            best, least = fit, fit.criterion - current.criterion
    return best


def _next_step(models: _Models, current: _Fit, by: str) -> tuple[_Fit, str] | None:
    for term in models.removable(current.terms):
        if models.is_aliased(term):
            return models.fit(current.terms - {term}), ALIASED
    if faults := models.against_evidence(current):
        worst = min(faults, key=lambda term: faults[term] if np.isfinite(faults[term]) else -np.inf)
        return models.fit(current.terms - {worst}), WRONG_SIGN if faults[worst] <= 0 else INFINITE
    best = _best_neighbour(models, current)
    return (best, by.upper()) if best else None


def _select(training: Training) -> Training:
    settings, encoder = training.settings.model.select, training.encoder
    assert settings is not None and isinstance(encoder, FormulaEncoder)
    models, steps = _Models(training), list[Step]()
    current = models.fit(frozenset(models.terms))
    while found := _next_step(models, current, settings.by):
        fit, reason = found
        (term,) = fit.terms ^ current.terms
        action = "add" if term in fit.terms else "drop"
        steps.append(Step(action, term.name, reason, fit.criterion - current.criterion))
        current = fit
        progress.report(f"Selecting terms, step {len(steps)}")
    dropped = [term.name for term in models.terms if term not in current.terms]
    recipe = recipe_without(training.recipe, dropped)
    table: ResultTable = {"step": list(range(1, len(steps) + 1))}
    table |= {name: [getattr(step, name) for step in steps] for name in Step._fields}
    return replace(training, recipe=recipe, encoder=encoder_for(recipe, encoder), selection=table)


def selected(training: Training) -> Training:
    """Return the training rows with the terms that `model.select` leaves, if it is set."""
    if training.settings.model.select is None:
        return training
    if not isinstance(training.encoder, FormulaEncoder):
        raise InputError("this needs named terms. Use `fit` with a formula.", KEY)
    if not training.recipe.formulas[""].intercept:
        raise InputError(
            "with no intercept, leaving out one term changes the columns of another. Put the "
            "intercept back, or remove this.",
            KEY,
        )
    return with_room(_select, training)
