"""The notes under a publication table: what was fitted, and how to read what is not plain."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from jaxlogit.design.encoder import FormulaEncoder, Term
from jaxlogit.design.encodings import Category, Spline, Standardized, Supervised
from jaxlogit.display.publication.lines import REFERENCE, Line, LineWriter
from jaxlogit.display.publication.options import TableOptions
from jaxlogit.display.summary import facts
from jaxlogit.display.text import number
from jaxlogit.likelihoods.responses import Ordered

_FACTS = ("Weights", "Trials", "Offset", "Group", "Absorbed", "Nests", "Penalty", "Standard errors")
_STATUS = {
    "separated": "Separated: the outcome is predicted perfectly there, so no estimate is finite.",
    "aliased": "Not estimable: the data cannot tell this effect from the others.",
}
_MOST_NAMED = 8


def joined(items: Sequence[str]) -> str:
    """Return "a", "a and b" or "a, b and c"."""
    items = list(dict.fromkeys(items))
    if len(items) > _MOST_NAMED:
        items[_MOST_NAMED - 1 :] = [f"{len(items) - _MOST_NAMED + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


@dataclass(frozen=True, eq=False)
class NoteWriter:
    writer: LineWriter
    lines: Sequence[Line]
    options: TableOptions

    def notes(self) -> list[str]:
        return [self._model(), *self.reading_notes()]

    def reading_notes(self) -> list[str]:
        """Return what has to be said of the lines that are not plain odds ratios."""
        statuses = {line.figures.status for line in self.lines}
        return [
            *self._kind_of_fit(),
            *self._interactions(),
            *self._encodings(),
            *(text for status, text in _STATUS.items() if status in statuses),
        ]

    def _label(self, factor: str) -> str:
        return self.options.variable_label(self.writer.variable(factor))

    def _model(self) -> str:
        result, options = self.writer.result, self.options
        outcome, family = result.scorer.outcome, result.scorer.family
        classes = [options.level_label(outcome.name, name) for name in outcome.classes]
        name, shown = result.statistics.likelihood, family.response.reported_classes(len(classes))
        text = f"{name[:1].upper()}{name[1:]} model of {options.variable_label(outcome.name)}"
        if isinstance(family.response, Ordered):
            text += f": {' < '.join(classes)}"
            if result.estimates.has_odds_ratio.any():
                text += ". An odds ratio above 1 favours the higher classes"
        elif len(shown) == 1 and not result.settings.model.trials:
            text += f": {classes[shown[0]]} against {classes[outcome.baseline]}"
        phrases = facts(result)
        return " ".join([f"{text}.", *(f"{f}: {phrases[f]}." for f in _FACTS if f in phrases)])

    def _kind_of_fit(self) -> Iterator[str]:
        result = self.writer.result
        if result.copies:
            yield "Counts are means over the imputations."
        if random := result.scorer.family.random:
            factors = joined([self.options.variable_label(name) for name in random.factors])
            yield f"Estimates are conditional on the random effects of {factors}."
            if means := [
                result.scorer.encoder.names[c] for c in result.scorer.layout.lognormal_means
            ]:
                yield f"For {joined(means)}, the figure is the mean of the coefficient's logarithm."
        if result.scorer.family.segments:
            yield "Each segment is a latent class. Odds of membership are against segment 1."
        if result.settings.model.select:
            yield "The terms were selected on these rows, so there are no valid intervals or tests."
        if result.scorer.family.partial_odds:
            yield "Terms under a cutpoint are not proportional, and have an estimate at each one."

    def _origin(self, factor: str) -> str | None:
        """Say where all the columns of a factor are 0."""
        match encoding := self.writer.encoding(factor):
            case Supervised():
                return f"the encoded {self._label(factor)} is 0"
            case Category(kind="onehot"):
                return None
            case Spline():
                value = number(encoding.knots[0], 4)
            case Standardized():
                value = f"its mean of {number(encoding.mean, 4)}"
            case _:
                level = self.writer.levels(factor)[1]
                value = self.options.level_label(self.writer.variable(factor), level or "0")
        return f"{self._label(factor)} is {value}"

    def _term_label(self, term: Term) -> str:
        return " \N{MULTIPLICATION SIGN} ".join(map(self._label, term.factors))

    def _interactions(self) -> Iterator[str]:
        terms = self.writer.result.scorer.encoder.terms
        interactions = [term for term in terms if len(term.factors) > 1]
        by_condition: dict[str, list[str]] = {}
        for term in terms if interactions else ():
            own = set(term.factors)
            above = [
                t for t in interactions if t.predictor == term.predictor and own < set(t.factors)
            ]
            origins = [self._origin(f) for t in above for f in t.factors if f not in own]
            if conditions := list(filter(None, origins)):
                by_condition.setdefault(joined(conditions), []).append(self._term_label(term))
        clauses = [f"{joined(labels)} where {where}" for where, labels in by_condition.items()]
        if len(clauses) > _MOST_NAMED:
            clauses[_MOST_NAMED:] = ["and so on"]
        if clauses:
            yield f"Because of interactions, the figures are of {'; '.join(clauses)}."
        present = {frozenset(term.factors) for term in terms}
        pure = [
            t for t in interactions if all(frozenset(t.factors) - {f} in present for f in t.factors)
        ]
        if pure and self.writer.result.estimates.has_odds_ratio.any():
            labels = joined(list(map(self._term_label, pure)))
            yield f"The figures of {labels} are ratios of odds ratios."

    def _encodings(self) -> Iterator[str]:
        encoder = self.writer.result.scorer.encoder
        if not isinstance(encoder, FormulaEncoder):
            return
        kinds: dict[str, list[str]] = {"spline": [], "learned": [], "unreferenced": []}
        mains = [term.name for term in encoder.terms if len(term.factors) == 1]
        categories = {name for name in mains if len(self.writer.levels(name)[0]) > 1}
        referenced = {
            ln.subjects[0].variable for ln in self.lines if ln.figures.status == REFERENCE
        }
        for factor, encoding in encoder.encodings.items():
            if isinstance(encoding, Spline):
                kinds["spline"].append(self._label(factor))
            elif isinstance(encoding, Supervised):
                kinds["learned"].append(self._label(factor))
            elif factor in categories and self.writer.variable(factor) not in referenced:
                kinds["unreferenced"].append(self._label(factor))
        texts = {
            "spline": "For {}, a natural spline is shown at its knots, with Wald intervals.",
            "learned": "The values of {} were learned from the outcome, so there is no valid interval.",
            "unreferenced": "No level of {} is a reference, so compare the levels with one another.",
        }
        yield from (texts[kind].format(joined(labels)) for kind, labels in kinds.items() if labels)
        numbers = [name for name in mains if encoder.encodings[name].kind == "numeric"]
        columns = [encoder.recipe.factors[name].expression.names for name in dict.fromkeys(numbers)]
        uses = Counter(next(iter(names)) for names in columns if len(names) == 1)
        if repeated := [self.options.variable_label(name) for name, n in uses.items() if n > 1]:
            yield f"Several terms are functions of {joined(repeated)}, so read their figures together."


def shared_notes(notes: dict[str, list[str]]) -> list[str]:
    """Return each model's notes once, after the names of the models that have it, unless all do."""
    holders: dict[str, list[str]] = {}
    for name, own in notes.items():
        for note in own:
            holders.setdefault(note, []).append(name)
    return [
        note if len(names) == len(notes) else f"{joined(names)}. {note}"
        for note, names in holders.items()
    ]
