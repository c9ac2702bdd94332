"""The fitted model, written out as probability, odds and log-odds."""

import numpy as np

from jaxlogit.design.encoder import INTERCEPT
from jaxlogit.errors import printable
from jaxlogit.inference.estimates import Estimates
from jaxlogit.inference.result import FitResult
from jaxlogit.likelihoods.builtin import is_built_in
from jaxlogit.training.outcome import Outcome

Forms = dict[str, list[str]]

_ONE_EVENT = "P(member i is the group's one event) = exp(eta_i) / sum over members j of exp(eta_j)"
_LONGEST_REPEATED = 60
_INVERSE_LINKS = {"probit": "Phi({})", "cloglog": "1 - exp(-exp({}))"}


def _linear_predictor(
    estimates: Estimates, rows: np.ndarray, offset: str | None, digits: int, most: int | None
) -> str:
    parts = []
    for row in rows:
        value, term = estimates.values[row], estimates.terms[row]
        term = term if term[:1].isalpha() or term[:1] in "_`" else f"`{term}`"  # a column named 2
        if estimates.status[row] != "aliased" and value != 0:
            size = "(+-inf)" if np.isnan(value) else f"{abs(value):.{digits}g}"
            parts.append(
                f"{'-' if value < 0 else '+'} {size}{'' if term == INTERCEPT else f' * {term}'}"
            )
    if most and len(parts) > most + 1:
        parts[most:] = [f"+ ... ({len(parts) - most:,} more terms)"]
    text = " ".join(parts + ([f"+ {offset}"] if offset else [])) or "+ 0"
    return text[2:] if text[0] == "+" else f"-{text[2:]}"


def equation_forms(result: FitResult, digits: int = 4, most_terms: int | None = None) -> Forms:
    """Return the lines of each way to write the model.

    With `most_terms`, a long sum is cut to that many terms, and written once under a name.
    """
    estimates, offset = result.estimates, result.settings.model.offset
    predictors = result.scorer.layout.predictor[estimates.indices]
    sums = [
        _linear_predictor(
            estimates, np.flatnonzero(predictors == k), None if k else offset, digits, most_terms
        )
        for k in range(result.scorer.family.n_predictors)
    ]
    if most_terms is None or max(map(len, sums)) <= _LONGEST_REPEATED:
        return _forms(result, sums, digits)
    names = _names(sums)
    return _forms(result, names, digits) | {"where": _definitions(names, sums)}


def _names(sums: list[str]) -> list[str]:
    return ["eta"] if len(sums) == 1 else [f"eta{k}" for k in range(1, len(sums) + 1)]


def _definitions(names: list[str], sums: list[str]) -> list[str]:
    return [f"{name} = {text}" for name, text in zip(names, sums, strict=True) if name != text]


def _bracketed(text: str) -> str:
    return text if text.isidentifier() else f"({text})"


def _chances(outcome: Outcome) -> list[str]:
    """Return the probability of each class, the baseline first."""
    return [f"P({outcome.name} = {outcome.classes[place]})" for place in outcome.order]


def _three_ways(probabilities: list[str], ratios: list[str], log_odds: list[str]) -> Forms:
    pairs = list(zip(ratios, log_odds, strict=True))
    return {
        "Probability": probabilities,
        "Odds": [f"{ratio} = exp({right})" for ratio, right in pairs],
        "Log-odds": [f"log({ratio}) = {right}" for ratio, right in pairs],
    }


def _multinomial(chances: list[str], sums: list[str]) -> Forms:
    names, n_baselines = _names(sums), len(chances) - len(sums)
    powers = ["1"] * n_baselines + [f"exp({name})" for name in names]
    lines = [f"{chance} = {power} / total" for chance, power in zip(chances, powers, strict=True)]
    lines += [f"total = {' + '.join(powers)}", *_definitions(names, sums)]
    log_odds = sums if n_baselines else [f"{name} - {names[0]}" for name in names[1:]]
    return _three_ways(lines, [f"{chance} / {chances[0]}" for chance in chances[1:]], log_odds)


def _ordinal(outcome: Outcome, cutpoints: list[str], eta: str) -> Forms:
    below = [f"P({outcome.name} <= {name})" for name in outcome.classes[:-1]]
    rights = [f"{cutpoint} - {_bracketed(eta)}" for cutpoint in cutpoints]
    lines = [f"{p} = 1 / (1 + exp(-({right})))" for p, right in zip(below, rights, strict=True)]
    return _three_ways(lines, [f"{p} / (1 - {p})" for p in below], rights)


def _binary(chances: list[str], eta: str, link: str) -> Forms:
    ratio = f"{chances[1]} / {chances[0]}"
    if link == "logit":
        return _three_ways([f"{chances[1]} = 1 / (1 + exp(-{_bracketed(eta)}))"], [ratio], [eta])
    return {
        "Probability": [f"p = {chances[1]} = {_INVERSE_LINKS[link].format(eta)}"],
        "Odds": [f"{ratio} = p / (1 - p)"],
        "Log-odds": [f"log({ratio}) = log(p) - log(1 - p)"],
    }


def _forms(result: FitResult, sums: list[str], digits: int) -> Forms:
    family, outcome, estimates = result.scorer.family, result.scorer.outcome, result.estimates
    likelihood = family.likelihood
    ancillary = np.flatnonzero(result.scorer.layout.is_ancillary[estimates.indices])
    values = [f"{value:.{digits}g}" for value in estimates.values[ancillary]]
    # A user's likelihood may share a built-in's name or its flags, and still be another function.
    match likelihood.name if is_built_in(likelihood) else None:
        case "multinomial":
            return _multinomial(_chances(outcome), sums)
        case "ordinal":
            return _ordinal(outcome, values, sums[0])
        case "conditional":
            lines = [_ONE_EVENT, *_definitions(["eta"], sums)]
            return _three_ways(lines, ["P(i) / P(j)"], ["eta_i - eta_j"])
        case str(link):
            return _binary(_chances(outcome), sums[0], link)

    lines = [f"log P({outcome.name}) = {likelihood.name}(eta, {outcome.name})"]
    lines += [f"eta[{k}] = {right}" for k, right in enumerate(sums) if right != "eta"]
    lines += [
        f"{estimates.terms[row]} = {value}" for row, value in zip(ancillary, values, strict=True)
    ]
    return {"Likelihood": lines}


def write_equations(result: FitResult, digits: int) -> str:
    return "\n\n".join(
        "\n".join([title, *(f"  {printable(line)}" for line in lines)])
        for title, lines in equation_forms(result, digits).items()
    )
