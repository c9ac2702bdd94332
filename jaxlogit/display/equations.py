"""The fitted model, written out as probability, odds and log-odds."""

from collections.abc import Iterator

import numpy as np

from jaxlogit.design.encoder import INTERCEPT
from jaxlogit.errors import printable
from jaxlogit.inference.estimates import Estimates
from jaxlogit.inference.result import FitResult
from jaxlogit.likelihoods.builtin import is_built_in
from jaxlogit.likelihoods.latent.random_effects import Effect
from jaxlogit.training.outcome import Outcome

Forms = dict[str, list[str]]
Parameters = list[tuple[str, str]]
"""The name and the value of each parameter that is no coefficient."""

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
    layout = result.scorer.layout
    predictors = layout.predictor[estimates.indices]
    predictors[np.isin(estimates.indices, layout.lognormal_means)] = -1  # those are no slopes
    family = result.scorer.family
    offsets = dict.fromkeys(np.ravel(family.offset_entries).tolist(), offset)
    sums = [
        _linear_predictor(
            estimates, np.flatnonzero(predictors == k), offsets.get(k), digits, most_terms
        )
        for k in range(family.n_predictors)
    ]
    ancillary = np.flatnonzero((layout.is_ancillary & ~layout.is_variance)[estimates.indices])
    parameters = [
        (estimates.terms[row], f"{estimates.values[row]:.{digits}g}") for row in ancillary
    ]
    if family.segments:
        return _of_segments(result, sums, parameters)

    sums = [
        " + ".join([text, *_unobserved(result, k)]).removeprefix("0 + ")
        for k, text in enumerate(sums)
    ]
    names = sums if most_terms is None or max(map(len, sums)) <= _LONGEST_REPEATED else _names(sums)
    where = [*_definitions(names, sums), *_distributions(result, digits)]
    return _forms(result, names, parameters) | ({"where": where} if where else {})


def _of_segments(result: FitResult, sums: list[str], parameters: Parameters) -> Forms:
    """Return the model within a segment, by names, and then each segment's values of those."""
    family = result.scorer.family
    n_sums, n_parameters = family.plain.n_predictors, family.plain.n_ancillary
    names, lines = _names(sums[:n_sums]), []
    for segment in range(family.segments):
        own = _definitions(names, sums[segment * n_sums : (segment + 1) * n_sums])
        first = segment * n_parameters
        own += [f"`{name}` = {value}" for name, value in parameters[first : first + n_parameters]]
        lines += [f"in segment {segment + 1}, {line}" for line in own]
    for number, log_odds in enumerate(sums[family.membership_entries], 2):
        lines.append(f"log(P(segment {number}) / P(segment 1)) = {log_odds}")
    lines.append("A prediction is the probability averaged over the segments.")
    symbols = [(name, f"`{name}`") for name, _ in parameters[:n_parameters]]
    return _forms(result, names, symbols) | {"where": lines}


def _effect_name(result: FitResult, effect: Effect) -> str:
    """Return `u(Intercept | clinic)`, which is what `sd(Intercept | clinic)` is the spread of."""
    scorer, random = result.scorer, result.scorer.family.random
    assert random is not None
    number = effect.predictor + 1 if scorer.family.n_predictors > 1 else ""
    return f"u{number}({scorer.encoder.names[effect.column]} | {random.factors[effect.factor]})"


def _unobserved(result: FitResult, predictor: int) -> Iterator[str]:
    """Yield what a linear predictor has besides its coefficients: random and absorbed effects."""
    scorer = result.scorer
    for effect in scorer.family.random.effects if scorer.family.random else ():
        if effect.predictor != predictor:
            continue
        name, column = _effect_name(result, effect), scorer.encoder.names[effect.column]
        if effect.sign:
            yield f"b({column}) * {column}"
        else:
            yield name if column == INTERCEPT else f"{name} * {column}"
    if not predictor:
        yield from (f"effect({counts.factor})" for counts in result.statistics.absorbed)


def _distributions(result: FitResult, digits: int) -> Iterator[str]:
    """Yield the lines that explain the names of `_unobserved`."""
    scorer, estimates = result.scorer, result.estimates
    for counts in result.statistics.absorbed:
        yield f"effect({counts.factor}) is a constant for each level, given by `fixed_effects()`"
    if (random := scorer.family.random) is None:
        return
    rows = np.flatnonzero(scorer.layout.is_variance[estimates.indices])
    for effect, row in zip(random.effects, rows, strict=False):
        name, column = _effect_name(result, effect), scorer.encoder.names[effect.column]
        if effect.sign:
            mean = scorer.estimates[effect.mean_column]
            yield f"b({column}) = {'-' if effect.sign < 0 else ''}exp({mean:.{digits}g} + {name})"
        yield (
            f"{name} is normal, with mean 0 and standard deviation {estimates.values[row]:.{digits}g}"
        )
    for row in rows[len(random) :]:
        if not np.isnan(value := estimates.values[row]):  # it is undefined beside a deviation of 0
            yield f"{estimates.terms[row]} = {value:.{digits}g}"
    yield "A prediction is the probability averaged over these effects."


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


def _ordinal(outcome: Outcome, cutpoints: list[str], sums: list[str]) -> Forms:
    """`sums` are the common predictor, and under partial proportional odds each cutpoint's own."""
    below = [f"P({outcome.name} <= {name})" for name in outcome.classes[:-1]]
    rights = []
    for place, cutpoint in enumerate(cutpoints, 1):
        parts = [sums[0], *sums[place : place + 1]]
        rights.append(" - ".join([cutpoint, *(_bracketed(part) for part in parts if part != "0")]))

    lines = [f"{p} = 1 / (1 + exp(-({right})))" for p, right in zip(below, rights, strict=True)]
    return _three_ways(lines, [f"{p} / (1 - {p})" for p in below], rights)


def _nested(dissimilarities: dict[str, str], nests: dict[str, list[str]], sums: list[str]) -> Forms:
    lines = [
        "P(i) = P(i | m) * P(m), for an alternative i in the nest m",
        "P(i | m) = exp(eta_i / d_m) / exp(I_m)",
        "P(m) = exp(d_m * I_m) / sum over nests n of exp(d_n * I_n)",
        "I_m = log(sum over j in m of exp(eta_j / d_m))",
        *_definitions(["eta"], sums),
        *(
            f"d = {dissimilarities[name]} in {name} ({', '.join(own)})"
            for name, own in nests.items()
        ),
        "An alternative in no nest is a nest of its own, with d = 1.",
    ]
    return {
        "Probability": lines,
        "Odds": ["within a nest, P(i) / P(j) = exp((eta_i - eta_j) / d_m)"],
        "Log-odds": ["within a nest, log(P(i) / P(j)) = (eta_i - eta_j) / d_m"],
    }


def _binary(chances: list[str], eta: str, link: str) -> Forms:
    ratio = f"{chances[1]} / {chances[0]}"
    if link == "logit":
        return _three_ways([f"{chances[1]} = 1 / (1 + exp(-{_bracketed(eta)}))"], [ratio], [eta])
    return {
        "Probability": [f"p = {chances[1]} = {_INVERSE_LINKS[link].format(eta)}"],
        "Odds": [f"{ratio} = p / (1 - p)"],
        "Log-odds": [f"log({ratio}) = log(p) - log(1 - p)"],
    }


def _forms(result: FitResult, sums: list[str], parameters: Parameters) -> Forms:
    likelihood, outcome = result.scorer.family.likelihood, result.scorer.outcome
    values = [value for _, value in parameters]

    # A user's likelihood may share a built-in's name or its flags, and still be another function.
    match likelihood.name if is_built_in(likelihood) else None:
        case "multinomial":
            return _multinomial(_chances(outcome), sums)
        case "ordinal":
            return _ordinal(outcome, values, sums)
        case "conditional":
            lines = [_ONE_EVENT, *_definitions(["eta"], sums)]
            return _three_ways(lines, ["P(i) / P(j)"], ["eta_i - eta_j"])
        case "nested":
            nests = result.settings.model.nests or {}
            return _nested(dict(zip(nests, values, strict=True)), nests, sums)
        case "logit" | "probit" | "cloglog" as link:
            return _binary(_chances(outcome), sums[0], link)

    lines = [f"log P({outcome.name}) = {likelihood.name}(eta, {outcome.name})"]
    lines += [f"eta[{k}] = {right}" for k, right in enumerate(sums) if right != "eta"]
    lines += [f"{name} = {value}" for name, value in parameters if value != f"`{name}`"]
    return {"Likelihood": lines}


def write_equations(result: FitResult, digits: int) -> str:
    return "\n\n".join(
        "\n".join([title, *(f"  {printable(line)}" for line in lines)])
        for title, lines in equation_forms(result, digits).items()
    )
