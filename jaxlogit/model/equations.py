"""The fitted model, written out as probability, odds and log-odds."""

import numpy as np

from jaxlogit.errors import printable
from jaxlogit.model.results import Estimates
from jaxlogit.model.state import ModelState
from jaxlogit.tables.encoder import INTERCEPT

_INVERSE_LINKS = {"probit": "Phi({})", "cloglog": "1 - exp(-exp({}))"}


def _linear_predictor(
    estimates: Estimates, rows: np.ndarray, offset: str | None, digits: int
) -> str:
    parts = []
    for row in rows:
        value, term = estimates.values[row], estimates.terms[row]
        if estimates.status[row] != "aliased" and value != 0:
            size = "(+-inf)" if np.isnan(value) else f"{abs(value):.{digits}g}"
            parts.append(
                f"{'-' if value < 0 else '+'} {size}{'' if term == INTERCEPT else f' * {term}'}"
            )
    text = " ".join(parts + ([f"+ {offset}"] if offset else [])) or "+ 0"
    return text[2:] if text[0] == "+" else f"-{text[2:]}"


def equation_forms(model: ModelState, digits: int = 4) -> dict[str, list[str]]:
    """Return the lines of each way to write the model."""
    scorer, estimates, offset = model.scorer, model.estimates, model.settings.model.offset
    family, outcome, width = scorer.family, scorer.outcome, len(scorer.encoder.names)
    likelihood, y = family.likelihood, outcome.name
    of_predictor = [
        np.flatnonzero(estimates.entries // width == k) for k in range(family.n_predictors)
    ]
    sums = [
        _linear_predictor(estimates, rows, None if k else offset, digits)
        for k, rows in enumerate(of_predictor)
    ]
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
        modelled = chances[-len(sums) :]
        names = [f"eta{k}" for k in range(1, len(sums) + 1)]
        powers = ["1"] * (len(chances) - len(sums)) + [f"exp({name})" for name in names]
        lines = [
            f"{chance} = {power} / total" for chance, power in zip(chances, powers, strict=True)
        ]
        lines += [f"total = {' + '.join(powers)}", *map(" = ".join, zip(names, sums, strict=True))]
        if likelihood.symmetric:
            modelled, sums = modelled[1:], [f"{name} - eta1" for name in names[1:]]
        return log_odds([f"{chance} / {chances[0]}" for chance in modelled], sums, lines)
    if family.cutpoints and likelihood.log_odds:
        below = [f"P({y} <= {name})" for name in outcome.classes[:-1]]
        rights = [f"{estimates.values[row]:.{digits}g} - ({eta})" for row in extras]
        lines = [f"{p} = 1 / (1 + exp(-({right})))" for p, right in zip(below, rights, strict=True)]
        return log_odds([f"{p} / (1 - {p})" for p in below], rights, lines)
    if likelihood.relative and likelihood.log_odds:
        line = (
            "P(member i is the group's one event) = exp(eta_i) / sum over members j of exp(eta_j)"
        )
        return log_odds(["P(i) / P(j)"], ["eta_i - eta_j"], [line, f"eta = {eta}"])
    if likelihood.name == "logit":
        ratio = f"{chances[1]} / {chances[0]}"
        return log_odds([ratio], sums, [f"{chances[1]} = 1 / (1 + exp(-({eta})))"])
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
