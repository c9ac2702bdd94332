"""What can be exported. Anything that is not listed here is refused, and never approximated."""

from dataclasses import fields

from jaxlogit.design.encoder import FormulaEncoder, MatrixEncoder
from jaxlogit.design.encodings import Category, Numeric, Spline, Standardized, Supervised
from jaxlogit.errors import InputError
from jaxlogit.export.links import LINKS
from jaxlogit.likelihoods.builtin import is_built_in
from jaxlogit.scoring.group_scorers import MatchedSetScorer
from jaxlogit.scoring.scorer import Scorer

_SCORER_PARTS = {
    *("recipe", "encoder", "outcome", "family", "estimates", "direction", "threshold"),
    *("null_space", "edges", "card", "sampling_offset"),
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


def require_exportable(scorer: Scorer) -> None:
    """Refuse a model of which a query would leave out some part."""
    likelihood = scorer.family.likelihood
    if isinstance(scorer, MatchedSetScorer):
        raise _refusal(
            f"the {likelihood.name} model of choices or matched sets",
            "a row's probability depends on the other rows of its group",
        )
    if likelihood not in LINKS:
        reason = "" if is_built_in(likelihood) else "it is Python code of your own"
        raise _refusal(f"the likelihood {likelihood.name!r}", reason)
    if type(scorer) is not Scorer:
        raise _refusal(f"a model that is scored by {type(scorer).__name__}")
    for field in fields(scorer):
        if field.name not in _SCORER_PARTS and getattr(scorer, field.name) is not None:
            raise _refusal(f"the model's {field.name.replace('_', ' ')}")
    if type(scorer.encoder) not in (FormulaEncoder, MatrixEncoder):
        raise _refusal(f"a model that is encoded by {type(scorer.encoder).__name__}")
    if isinstance(scorer.encoder, FormulaEncoder):
        for name, encoding in scorer.encoder.encodings.items():
            unknown = type(encoding).model_fields.keys() - _ENCODING_PARTS
            if type(encoding) not in _ENCODINGS or any(getattr(encoding, part) for part in unknown):
                raise _refusal(f"the {encoding.kind} encoding of {name!r}")
