"""The fitted model, written out as probability, odds and log-odds."""

import numpy as np

from jaxlogit.errors import printable
from jaxlogit.model.results import Estimates
from jaxlogit.model.state import ModelState
from jaxlogit.tables.encoder import INTERCEPT

_LONGEST_REPEATED = 60
_INVERSE_LINKS = {"probit": "Phi({})", "cloglog": "1 - exp(-exp({}))"}


def _linear_predictor(
    estimates: Estimates, rows: np.ndarray, offset: str | None, digits: int, most: int | None
) -> str:
    parts = []
    for row in rows:
        value, term = estimates.values[row], estimates.terms[row]
        if estimates.status[row] != "aliased" and value != 0:
            size = "(+-inf)" if np.isnan(value) else f"{abs(value):.{digits}g}"
            parts.append(
                f"{'-' if value < 0 else '+'} {size}{'' if term == INTERCEPT else f' * {term}'}"
            )
    if most and len(parts) > most + 1:
        parts[most:] = [f"+ ... ({len(parts) - most:,} more terms)"]
    text = " ".join(parts + ([f"+ {offset}"] if offset else [])) or "+ 0"
    return text[2:] if text[0] == "+" else f"-{text[2:]}"


def equation_forms(
    model: ModelState, digits: int = 4, most_terms: int | None = None
) -> dict[str, list[str]]:
    """Return the lines of each way to write the model.

    With `most_terms`, a long sum is cut to that many terms, and written once under a name.
    """
    estimates, offset = model.estimates, model.settings.model.offset
    predictors = estimates.entries // len(model.scorer.encoder.names)
    sums = [
        _linear_predictor(
            estimates, np.flatnonzero(predictors == k), None if k else offset, digits, most_terms
        )
        for k in range(model.scorer.family.n_predictors)
    ]
    if most_terms is None or max(map(len, sums)) <= _LONGEST_REPEATED:
        return _forms(model, sums, digits)
    names = _names(sums)
    return _forms(model, names, digits) | {"where": _definitions(names, sums)}


def _names(sums: list[str]) -> list[str]:
    return ["eta"] if len(sums) == 1 else [f"eta{k}" for k in range(1, len(sums) + 1)]


def _definitions(names: list[str], sums: list[str]) -> list[str]:
    return [f"{name} = {text}" for name, text in zip(names, sums, strict=True) if name != text]


def _bracketed(text: str) -> str:
    return text if text.isidentifier() else f"({text})"


def _forms(model: ModelState, sums: list[str], digits: int) -> dict[str, list[str]]:
    scorer, estimates = model.scorer, model.estimates
    family, outcome, width = scorer.family, scorer.outcome, len(scorer.encoder.names)
    likelihood, y = family.likelihood, outcome.name
    extras = np.flatnonzero(estimates.entries >= width * family.n_predictors)
    chances = [f"P({y} = {outcome.classes[place]})" for place in outcome.order]
    eta = sums[0]

    def log_odds(
        ratios: list[str], rights: list[str], probabilities: list[str]
    ) -> dict[str, list[str]]:
        pairs = list(zip(ratios, rights, strict=True))
        return {
            "Probability": probabilities,
            "Odds": [f"{ratio} = exp({right})" for ratio, right in pairs],
            "Log-odds": [f"log({ratio}) = {right}" for ratio, right in pairs],
        }

    if likelihood.per_class and likelihood.log_odds:
        modelled, names = chances[-len(sums) :], _names(sums)
        powers = ["1"] * (len(chances) - len(sums)) + [f"exp({name})" for name in names]
        lines = [
            f"{chance} = {power} / total" for chance, power in zip(chances, powers, strict=True)
        ]
        lines += [f"total = {' + '.join(powers)}", *_definitions(names, sums)]
        if likelihood.symmetric:
            modelled, sums = modelled[1:], [f"{name} - eta1" for name in names[1:]]
        return log_odds([f"{chance} / {chances[0]}" for chance in modelled], sums, lines)
    if family.cutpoints and likelihood.log_odds:
        below = [f"P({y} <= {name})" for name in outcome.classes[:-1]]
        rights = [f"{estimates.values[row]:.{digits}g} - {_bracketed(eta)}" for row in extras]
        lines = [f"{p} = 1 / (1 + exp(-({right})))" for p, right in zip(below, rights, strict=True)]
        return log_odds([f"{p} / (1 - {p})" for p in below], rights, lines)
    if likelihood.relative and likelihood.log_odds:
        line = (
            "P(member i is the group's one event) = exp(eta_i) / sum over members j of exp(eta_j)"
        )
        return log_odds(["P(i) / P(j)"], ["eta_i - eta_j"], [line, *_definitions(["eta"], sums)])
    if likelihood.name == "logit":
        ratio = f"{chances[1]} / {chances[0]}"
        return log_odds([ratio], sums, [f"{chances[1]} = 1 / (1 + exp(-{_bracketed(eta)}))"])
    if link := _INVERSE_LINKS.get(likelihood.name):
        return {
            "Probability": [f"p = {chances[1]} = {link.format(eta)}"],
            "Odds": [f"{chances[1]} / {chances[0]} = p / (1 - p)"],
            "Log-odds": [f"log({chances[1]} / {chances[0]}) = log(p) - log(1 - p)"],
        }
    lines = [f"log P({y}) = {likelihood.name}(eta, {y})"]
    lines += [f"eta[{k}] = {right}" for k, right in enumerate(sums)]
    lines += [f"{estimates.terms[row]} = {estimates.values[row]:.{digits}g}" for row in extras]
    return {"Likelihood": lines}


def write_equations(model: ModelState, digits: int) -> str:
    return "\n\n".join(
        "\n".join([title, *(f"  {printable(line)}" for line in lines)])
        for title, lines in equation_forms(model, digits).items()
    )
