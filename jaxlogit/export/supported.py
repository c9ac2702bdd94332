"""What can be exported. Anything that is not listed here is refused, and never approximated."""

from dataclasses import Field, fields
from typing import Any

from jaxlogit.design.encoder import FormulaEncoder, MatrixEncoder
from jaxlogit.design.encodings import Category, Numeric, Spline, Standardized, Supervised
from jaxlogit.errors import InputError
from jaxlogit.export.links import LINKS
from jaxlogit.likelihoods.builtin import is_built_in
from jaxlogit.scoring.absorbed import AbsorbedScorer
from jaxlogit.scoring.group_scorers import MatchedSetScorer
from jaxlogit.scoring.partial_odds import PartialOddsScorer
from jaxlogit.scoring.scorer import Scorer

MOST_ABSORBED_LEVELS = 20_000
_SCORERS = (Scorer, AbsorbedScorer, PartialOddsScorer)
_FAMILY_PARTS = {"likelihood", "n_classes", "trials", "most_events", "partial_odds"}
_ABSORBED_PARTS = {"levels", "effects", "average", "shift", "aliasing", "direction"}
_SCORER_PARTS = {
    *("recipe", "encoder", "outcome", "family", "estimates", "direction", "threshold"),
    *("null_space", "edges", "card", "sampling_offset", "absorbed"),
}
_ENCODINGS = (Numeric, Standardized, Spline, Category, Supervised)
_ENCODING_PARTS = {
    *("kind", "fills", "mean", "scale", "knots", "levels", "pooled", "values", "edges", "special"),
    *("keeps_missing", "reference", "weights", "unseen", "classes", "scores", "groups", "counts"),
}
_ADVICE = "Score the rows with `jaxlogit predict`."


def _refusal(what: str, reason: str = "") -> InputError:
    because = f", since {reason}" if reason else ""
    return InputError(f"{what} cannot be exported to SQL{because}. {_ADVICE}")


def own_likelihood_refusal(name: str) -> InputError:
    return _refusal(f"the likelihood {name!r}", "it is Python code of your own")


def require_exportable(scorer: Scorer) -> None:
    """Refuse a model of which a query would leave out some part."""
    _refuse_with_a_reason(scorer)
    if scorer.family.likelihood not in LINKS:
        raise _refusal(f"the likelihood {scorer.family.likelihood.name!r}")
    for part, kinds in ((scorer, _SCORERS), (scorer.encoder, (FormulaEncoder, MatrixEncoder))):
        if type(part) not in kinds:
            raise _refusal(f"a model with a {type(part).__name__}")
    wholes: list[tuple[Any, set[str]]] = [(scorer, _SCORER_PARTS), (scorer.family, _FAMILY_PARTS)]
    if isinstance(scorer, AbsorbedScorer):
        wholes += [(factor, _ABSORBED_PARTS) for factor in scorer.absorbed]
    for whole, known in wholes:
        for field in fields(whole):
            if field.name not in known and not _has_default(whole, field):
                raise _refusal(f"the model's {field.name.replace('_', ' ')}")
    if isinstance(scorer.encoder, FormulaEncoder):
        for name, encoding in scorer.encoder.encodings.items():
            unknown = type(encoding).model_fields.keys() - _ENCODING_PARTS
            if type(encoding) not in _ENCODINGS or any(getattr(encoding, part) for part in unknown):
                raise _refusal(f"the {encoding.kind} encoding of {name!r}")


def _has_default(whole: object, field: Field[Any]) -> bool:
    """Say whether a part is as in a model without it. An array is never a default."""
    value = getattr(whole, field.name)
    return type(value) is type(field.default) and value == field.default


def _refuse_with_a_reason(scorer: Scorer) -> None:
    likelihood, recipe = scorer.family.likelihood, scorer.recipe
    if isinstance(scorer, MatchedSetScorer):
        raise _refusal(
            f"the {likelihood.name} model of choices or matched sets",
            "a row's probability depends on the other rows of its group",
        )
    if recipe.random_terms:
        raise _refusal(
            "a model with random effects",
            "a prediction is an integral over the effects of the row's groups",
        )
    if recipe.settings.model.segments:
        raise _refusal(
            "a model with latent classes",
            "a prediction averages over the segments that the row's group may belong to",
        )
    if not is_built_in(likelihood):
        raise own_likelihood_refusal(likelihood.name)
    if isinstance(scorer, AbsorbedScorer):
        for factor, own in zip(recipe.absorbed, scorer.absorbed, strict=True):
            if len(own.effects) > MOST_ABSORBED_LEVELS:
                raise _refusal(
                    f"the absorbed factor {factor.name!r}",
                    f"a query would have to list its {len(own.effects):,} levels, and lists "
                    f"{MOST_ABSORBED_LEVELS:,} at most",
                )
