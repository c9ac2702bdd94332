"""The saved model: JSON that holds data only, checked as it is read."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from jaxlogit.arrays import Array
from jaxlogit.design.encoder import Encoder, FormulaEncoder, MatrixEncoder
from jaxlogit.design.encodings import Encoding
from jaxlogit.design.recipe import Recipe
from jaxlogit.design.term_subsets import recipe_without
from jaxlogit.errors import InputError
from jaxlogit.estimation.estimability import NullSpace
from jaxlogit.estimation.separation.edges import Edges
from jaxlogit.files import replacing
from jaxlogit.inference.covariance.matrix import Covariance
from jaxlogit.inference.estimates import Estimates
from jaxlogit.inference.result import FitResult
from jaxlogit.likelihoods.builtin import is_built_in
from jaxlogit.likelihoods.choice import as_penalised, with_nests
from jaxlogit.likelihoods.family import Family
from jaxlogit.likelihoods.freezing import frozen
from jaxlogit.likelihoods.layout import ParameterLayout, layout_of
from jaxlogit.model.saved import format_1, format_2
from jaxlogit.model.saved.absorbed import saved_absorbed, with_saved_effects
from jaxlogit.model.saved.checks import checked
from jaxlogit.model.saved.imputation import saved_copies, with_copies
from jaxlogit.model.saved.latent import (
    saved_random_effects,
    saved_segments,
    with_latent_part,
)
from jaxlogit.model.saved.likelihood import restore_likelihood, save_likelihood
from jaxlogit.model.saved.migrations import FORMAT_VERSION, in_current_format
from jaxlogit.records import Note, ResultTable, Statistics
from jaxlogit.scoring.card import Card
from jaxlogit.scoring.fitted import scorer_type
from jaxlogit.scoring.reference import Reference
from jaxlogit.settings import Settings
from jaxlogit.training.non_proportional import with_partial_odds
from jaxlogit.training.outcome import Outcome
from jaxlogit.version import __version__

MODEL_FILE = "model.json"


def _saved_table(table: ResultTable) -> format_1.Table:
    texts = {name: cells for name, cells in table.items() if any(isinstance(c, str) for c in cells)}
    numbers = {name: cells for name, cells in table.items() if name not in texts}
    return format_1.Table(names=list(table), numbers=numbers, texts=texts)


def _saved_encodings(encoder: Encoder) -> Any:
    if not isinstance(encoder, FormulaEncoder):
        return None
    return {name: encoding.model_dump() for name, encoding in encoder.encodings.items()}


def _live_encodings(saved: Mapping[str, format_1.Encoding]) -> dict[str, Encoding]:
    adapter = TypeAdapter[Encoding](Encoding)
    return {name: adapter.validate_python(each.model_dump()) for name, each in saved.items()}


def _saved_estimates(estimates: Estimates) -> format_2.Estimates:
    covariance, indices, intervals = estimates.covariance, estimates.indices, estimates.intervals
    triangle = root = unmeasured = None
    if covariance:
        triangle = covariance.matrix[np.ix_(indices, indices)][np.tri(len(indices), dtype=bool)]
        root = covariance.root[indices].ravel() if covariance.exact_root else None
        if covariance.unmeasured is not None:
            unmeasured = covariance.unmeasured[indices].ravel()
    return format_2.Estimates(
        entries=indices.tolist(),
        classes=estimates.classes,
        terms=estimates.terms,
        values=estimates.values,
        status=estimates.status.tolist(),
        has_odds_ratio=estimates.has_odds_ratio.tolist(),
        covariance=triangle,
        root=root,
        df=estimates.df,
        unmeasured=unmeasured,
        intervals=None if intervals is None else intervals.ravel(),
        p_values=estimates.p_values,
        untested=estimates.learned.tolist(),
        withheld=estimates.withheld.tolist(),
        has_interval=estimates.has_interval.tolist(),
    )


def _live_estimates(saved: format_2.Estimates, layout: ParameterLayout) -> Estimates:
    size = layout.size
    indices, count, covariance = np.array(saved.entries, int), len(saved.entries), None

    def whole(rows: Array) -> Array:
        result = np.zeros((size, rows.size // count))
        result[indices] = rows.reshape(count, -1)
        return result

    if saved.covariance is not None:
        rows, columns = np.tril_indices(count)
        matrix = np.zeros((size, size))
        matrix[indices[rows], indices[columns]] = saved.covariance
        matrix[indices[columns], indices[rows]] = saved.covariance
        root = None if saved.root is None else partial(np.asarray, whole(saved.root))
        unmeasured = None if saved.unmeasured is None else whole(saved.unmeasured)
        covariance = Covariance(matrix, root, saved.df, unmeasured)
    return Estimates(
        indices,
        saved.classes,
        saved.terms,
        saved.values,
        np.array(saved.status, object),
        np.array(saved.has_odds_ratio, bool),
        np.array(saved.untested or [False] * count, bool),
        np.array(saved.withheld, bool),
        np.array(saved.has_interval, bool),
        covariance,
        None if saved.intervals is None else saved.intervals.reshape(count, 2),
        saved.p_values,
        layout.ranges[indices] if layout.family.random else None,
    )


def write_model(model: FitResult, source: str | None, path: Path) -> None:
    """Write a fit. `source` says where a user's likelihood can be found again."""
    scorer = model.scorer
    saved = format_2.Model(
        format_version=FORMAT_VERSION,
        jaxlogit_version=__version__,
        settings=model.settings.model_dump(
            mode="json", exclude={"data": {"path"}, "model": {"likelihood"}}
        ),
        likelihood=save_likelihood(source, scorer.family),
        outcome=scorer.outcome.model_dump(),
        table_columns=scorer.recipe.available and list(scorer.recipe.available),  # type: ignore[arg-type]
        encodings=_saved_encodings(scorer.encoder),
        unselected=list(scorer.recipe.unselected) or None,
        card=scorer.card.model_dump() if scorer.card else None,
        columns=scorer.encoder.names,
        vector=scorer.estimates,
        direction=scorer.direction,
        threshold=scorer.threshold,
        null_space=scorer.null_space.directions.ravel() if scorer.null_space else None,
        edges=scorer.edges.directions.ravel() if scorer.edges else None,
        absorbed=saved_absorbed(scorer),
        segments=saved_segments(scorer),
        random_effects=saved_random_effects(scorer),
        reference=model.reference.model_dump() if model.reference else None,
        estimates=_saved_estimates(model.estimates),
        statistics=model.statistics.model_dump(),
        copies=saved_copies(model),
        notes=[note.model_dump() for note in model.notes],
        tables={name: _saved_table(table) for name, table in model.tables.items()},
    )
    with replacing(path) as draft:
        draft.write_text(saved.model_dump_json(), encoding="utf-8")


def read_model(
    path: Path, trust_code: bool, likelihood: Any = None
) -> tuple[FitResult, str | None]:
    """Return a saved fit, and the source of its likelihood."""
    path = path / MODEL_FILE if path.is_dir() else path
    try:
        content = from_json(path.read_bytes())
        version = content["format_version"]
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this jaxlogit ({__version__}) reads up "
                f"to {FORMAT_VERSION}. Upgrade jaxlogit."
            )
        saved = in_current_format(content)
        result = checked(_restored(saved, path, trust_code, likelihood))
        return with_copies(result, saved.copies), saved.likelihood.source
    except InputError:
        raise
    except OSError as error:
        raise InputError(
            f"{path} cannot be read ({error.strerror}). Give a run folder or a saved model."
        ) from None
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        reason = str(error)
        if isinstance(error, ValidationError):
            fault = error.errors()[0]
            reason = f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}"
        raise InputError(
            f"{path} is damaged, or is not a jaxlogit model ({reason}). Restore it from a copy, or "
            "fit the model again."
        ) from None


def _restored(saved: format_2.Model, path: Path, trust_code: bool, given: Any) -> FitResult:
    n_classes = len(saved.outcome.classes)
    likelihood = restore_likelihood(saved.likelihood, n_classes, path, trust_code, given)
    # Settings could name code too, so the likelihood that was checked replaces whatever they say.
    named = saved.likelihood.name if is_built_in(likelihood) else likelihood
    values = saved.settings | {"model": saved.settings["model"] | {"likelihood": named}}
    recipe = Recipe(Settings.model_validate(values), saved.table_columns)
    recipe = recipe_without(recipe, saved.unselected or ())
    model = recipe.settings.model
    likelihood = with_nests(likelihood, model)
    family = frozen(Family(as_penalised(likelihood, model), n_classes, model.trials is not None))
    family, further = with_latent_part(family, recipe, saved.random_effects, saved.segments)
    family = with_partial_odds(family, recipe)
    encoder: Encoder
    if saved.encodings is None:
        encoder = MatrixEncoder(
            saved.columns[1:], recipe.formulas[""].intercept and likelihood.intercept
        )
    else:
        encoder = FormulaEncoder(recipe, _live_encodings(saved.encodings), likelihood.intercept)
    layout = layout_of(family, len(saved.columns))
    if encoder.names != saved.columns or saved.vector.shape != (layout.size,):
        raise ValueError("its columns and coefficients do not match its formula")
    null_space = None
    if saved.null_space is not None:
        null_space = NullSpace(saved.null_space.reshape(layout.width, len(set(layout.formulas)), 2))
    tables: dict[str, ResultTable] = {
        title: {name: {**table.numbers, **table.texts}[name] for name in table.names}  # type: ignore[misc]
        for title, table in saved.tables.items()
    }
    outcome = Outcome(**saved.outcome.model_dump())
    scorer = scorer_type(family)(
        recipe,
        encoder,
        outcome,
        family,
        saved.vector,
        saved.direction,
        saved.threshold,
        null_space=null_space,
        **further,
        card=Card(**saved.card.model_dump()) if saved.card else None,
        edges=None if saved.edges is None else Edges(saved.edges.reshape(layout.size, -1)),
    )
    scorer = with_saved_effects(scorer, saved.absorbed)
    statistics = Statistics(**saved.statistics.model_dump())
    notes = tuple(Note(**note.model_dump()) for note in saved.notes)
    reference = Reference(**saved.reference.model_dump()) if saved.reference else None
    return FitResult(
        scorer,
        _live_estimates(saved.estimates, layout),
        statistics,
        notes,
        tables,
        reference=reference,
    )
