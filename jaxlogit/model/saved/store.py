"""The saved model: JSON that holds data only, checked as it is read."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json

from jaxlogit.design.encoder import Encoder, FormulaEncoder, MatrixEncoder
from jaxlogit.design.encodings import Encoding
from jaxlogit.design.recipe import Recipe
from jaxlogit.errors import InputError
from jaxlogit.files import replacing
from jaxlogit.likelihoods.builtin import is_built_in
from jaxlogit.likelihoods.family import Family
from jaxlogit.model.saved import format_1, format_2
from jaxlogit.model.saved.checks import checked
from jaxlogit.model.saved.likelihood import restore_likelihood, save_likelihood
from jaxlogit.model.saved.migrations import FORMAT_VERSION, in_current_format
from jaxlogit.model.state import ModelState
from jaxlogit.records import Estimates, Note, ResultTable, Statistics
from jaxlogit.scoring.scorer import Scorer
from jaxlogit.settings import Settings
from jaxlogit.training.choice import as_penalised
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


def _live_encodings(saved: dict[str, format_1.Encoding]) -> dict[str, Encoding]:
    adapter = TypeAdapter[Encoding](Encoding)
    return {name: adapter.validate_python(each.model_dump()) for name, each in saved.items()}


def write_model(model: ModelState, path: Path) -> None:
    scorer, estimates = model.scorer, model.estimates
    covariance, intervals = estimates.covariance, estimates.intervals
    saved = format_2.Model(
        format_version=FORMAT_VERSION,
        jaxlogit_version=__version__,
        settings=model.settings.model_dump(
            mode="json", exclude={"data": {"path"}, "model": {"likelihood"}}
        ),
        likelihood=save_likelihood(model.settings.model, scorer.family),
        outcome=scorer.outcome.model_dump(),
        table_columns=scorer.recipe.available and list(scorer.recipe.available),  # type: ignore[arg-type]
        encodings=_saved_encodings(scorer.encoder),
        columns=scorer.encoder.names,
        vector=scorer.estimates,
        direction=scorer.direction,
        threshold=scorer.threshold,
        estimates=format_1.Estimates(
            entries=estimates.entries.tolist(),
            classes=estimates.classes,
            terms=estimates.terms,
            values=estimates.values,
            status=estimates.status.tolist(),
            has_odds_ratio=estimates.has_odds_ratio.tolist(),
            covariance=None
            if covariance is None
            else covariance[np.tri(len(covariance), dtype=bool)],
            root=None if estimates.root is None else estimates.root.ravel(),
            intervals=None if intervals is None else intervals.ravel(),
            p_values=estimates.p_values,
            untested=None if estimates.untested is None else estimates.untested.tolist(),
        ),
        statistics=model.statistics.model_dump(),
        notes=[note.model_dump() for note in model.notes],
        tables={name: _saved_table(table) for name, table in model.tables.items()},
    )
    with replacing(path) as draft:
        draft.write_text(saved.model_dump_json(), encoding="utf-8")


def read_model(path: Path, trust_code: bool, likelihood: Any = None) -> ModelState:
    path = path / MODEL_FILE if path.is_dir() else path
    try:
        content = from_json(path.read_bytes())
        version = content["format_version"]
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this jaxlogit ({__version__}) reads up "
                f"to {FORMAT_VERSION}. Upgrade jaxlogit."
            )
        return checked(_restored(in_current_format(content), path, trust_code, likelihood))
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


def _restored(saved: format_2.Model, path: Path, trust_code: bool, given: Any) -> ModelState:
    n_classes = len(saved.outcome.classes)
    likelihood = restore_likelihood(saved.likelihood, n_classes, path, trust_code, given)
    # Settings could name code too, so the likelihood that was checked replaces whatever they say.
    named = saved.likelihood.name if is_built_in(likelihood) else likelihood
    values = saved.settings | {"model": saved.settings["model"] | {"likelihood": named}}
    recipe = Recipe(Settings.model_validate(values), saved.table_columns)
    model = recipe.settings.model
    family = Family(as_penalised(likelihood, model), n_classes, model.trials is not None)
    encoder: Encoder
    if saved.encodings is None:
        encoder = MatrixEncoder(
            saved.columns[1:], recipe.formulas[""].intercept and likelihood.intercept
        )
    else:
        encoder = FormulaEncoder(recipe, _live_encodings(saved.encodings), likelihood.intercept)
    size = family.n_predictors * len(saved.columns) + family.n_ancillary
    if encoder.names != saved.columns or saved.vector.shape != (size,):
        raise ValueError("its columns and coefficients do not match its formula")
    stored, count = saved.estimates, len(saved.estimates.entries)
    covariance = None
    if stored.covariance is not None:
        covariance, lower = np.empty((count, count)), np.tri(count, dtype=bool)
        covariance[lower] = covariance.T[lower] = stored.covariance
    estimates = Estimates(
        np.array(stored.entries, int),
        stored.classes,
        stored.terms,
        stored.values,
        np.array(stored.status, object),
        np.array(stored.has_odds_ratio, bool),
        covariance,
        None if stored.intervals is None else stored.intervals.reshape(count, 2),
        stored.p_values,
        None if stored.untested is None else np.array(stored.untested, bool),
        None if stored.root is None else stored.root.reshape(count, -1),
    )
    tables: dict[str, ResultTable] = {
        title: {name: {**table.numbers, **table.texts}[name] for name in table.names}  # type: ignore[misc]
        for title, table in saved.tables.items()
    }
    scorer = Scorer(
        recipe,
        encoder,
        Outcome(**saved.outcome.model_dump()),
        family,
        saved.vector,
        saved.direction,
        saved.threshold,
    )
    statistics = Statistics(**saved.statistics.model_dump())
    notes = [Note(**note.model_dump()) for note in saved.notes]
    return ModelState(scorer, estimates, statistics, notes, tables)
