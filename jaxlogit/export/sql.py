"""Writes the SELECT that gives the columns of `jaxlogit predict`."""

from collections.abc import Sequence
from dataclasses import replace

from jaxlogit.design.encoder import FormulaEncoder
from jaxlogit.export.absorbed import AbsorbedEffects
from jaxlogit.export.card import card_columns
from jaxlogit.export.design import Design, FormulaDesign, MatrixDesign
from jaxlogit.export.dialects import dialect_named
from jaxlogit.export.estimability import aliased_moves, require_agreement, row_inputs
from jaxlogit.export.expressions import Translator
from jaxlogit.export.links import LINKS, Predictors
from jaxlogit.export.query import Query
from jaxlogit.export.supported import require_exportable
from jaxlogit.export.syntax import Sql, all_of, case, fill, greatest, string
from jaxlogit.metrics.evaluation import kept_headings
from jaxlogit.scoring.absorbed import AbsorbedScorer
from jaxlogit.scoring.scorer import Scorer


def select_statement(scorer: Scorer, table: str, dialect: str, keep: Sequence[str] = ()) -> str:
    """Return the query that scores `table`, with its columns `keep` before the predictions."""
    query = Query(dialect_named(dialect))
    require_exportable(scorer)
    translator, design = _design(query, scorer)
    row, scored = _predictors(scorer, translator, design)
    in_model_order = LINKS[scorer.family.likelihood](query, row)
    by_class = dict(zip(scorer.outcome.baseline_first, in_model_order, strict=True))
    probabilities = {name: query.let(by_class[name], "p") for name in scorer.outcome.classes}
    columns = {"prediction": _prediction(query, probabilities, scorer.threshold)}
    columns |= {f"p_{name}": probability for name, probability in probabilities.items()}
    if scorer.card and isinstance(design, FormulaDesign):
        columns |= card_columns(query, scorer.card, design.codes, scored)
    headings = kept_headings(dict.fromkeys(keep), columns)
    kept = {heading: query.source(name) for name, heading in headings.items()}
    return query.select(kept | columns, table)


def _design(query: Query, scorer: Scorer) -> tuple[Translator, Design]:
    encoder, data = scorer.encoder, scorer.recipe.settings.data
    if isinstance(encoder, FormulaEncoder):
        translator = Translator(query, scorer.needs, data)
        return translator, FormulaDesign(scorer, encoder, translator)
    translator = Translator(query, replace(scorer.needs, labels=frozenset()), data)
    return translator, MatrixDesign(scorer, translator)


def _predictors(scorer: Scorer, translator: Translator, design: Design) -> tuple[Predictors, Sql]:
    """Return the likelihood's inputs, which are NULL in a row that is not scored, and that test."""
    query, layout = translator.query, scorer.layout
    z = row_inputs(query, design, layout, scorer.estimates, "eta")
    if offset := scorer.recipe.roles.get("offset"):
        z[0] = fill("eta + shift", eta=z[0], shift=query.finite(translator.value(offset).number()))
    direction = None
    if scorer.direction is not None:
        direction = row_inputs(query, design, layout, scorer.direction, "direction")
    if isinstance(scorer, AbsorbedScorer):
        absorbed = AbsorbedEffects(scorer, translator)
        z[0] = absorbed.added_to(z[0])
        if direction:
            direction[0] = absorbed.added_to_direction(direction[0])
        absorbed.require_estimable(design, direction[0] if direction else None)
    else:
        for move in aliased_moves(query, design, scorer.null_space):
            query.require(fill("ABS(move) <= 1", move=move))
    if scorer.edges:
        require_agreement(query, design, layout, scorer.edges)
    for column in translator.columns.values():
        column.require_readable()
    scored = query.let(all_of(query.requirements), "scored")
    for place in range(scorer.family.n_predictors):
        z[place] = query.let(case([(scored, z[place])]), "eta")
    return Predictors(z, direction, scorer.family.n_predictors), scored


def _prediction(query: Query, probabilities: dict[str, Sql], threshold: float) -> Sql:
    """Return the class: of two, the last above the threshold; of more, the first likeliest."""
    if len(probabilities) == 2:
        other, event = probabilities
        return fill(
            "CASE WHEN p > threshold THEN event WHEN p <= threshold THEN other END",
            p=probabilities[event],
            threshold=threshold,
            event=string(event),
            other=string(other),
        )
    highest = query.let(greatest(list(probabilities.values())), "highest")
    return case(((p, string(name)) for name, p in probabilities.items()), of=highest)
