"""A recipe: the settings' expressions, parsed, and the rows that they leave for a fit."""

import ast
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import fields, replace
from functools import cached_property
from typing import Any

from jaxlogit.design.choice import roles as choice
from jaxlogit.design.choice.scenarios import named_scenarios, scenario_expressions
from jaxlogit.design.dialects import in_our_terms
from jaxlogit.design.encodings import Category
from jaxlogit.design.formula import (
    FORMULA,
    Factor,
    Formula,
    parse_factor,
    parse_formula,
    split_sides,
)
from jaxlogit.design.groups.absorbed import absorbed_roles, take_absorbed
from jaxlogit.design.groups.random_terms import is_random, split_random_terms
from jaxlogit.design.groups.sampling_roles import (
    bookkeeping_columns,
    is_sampling_role,
    is_unit_role,
    replicate_patterns,
    sampling_columns,
)
from jaxlogit.design.missing import Filler, Guarded, indicator_of, wholly_filled
from jaxlogit.design.orders import stated_orders, with_orders
from jaxlogit.errors import InputError, suggest
from jaxlogit.settings import EncodingSettings, EvaluationSettings, InferenceSettings, Settings
from jaxlogit.settings.absorbed import check_absorbed_settings
from jaxlogit.settings.encodings import for_each_predictor
from jaxlogit.settings.random_effects import MEMBERSHIP, check_latent_settings
from jaxlogit.tables.chains import Chain
from jaxlogit.tables.expressions import (
    Expression,
    column_expression,
    constant_of,
    parse_derived,
    parse_expression,
)
from jaxlogit.tables.table import Needs, Table

_DEFAULT_ENCODING = EncodingSettings()


class Recipe:
    """What the settings ask of a table. `available` lists its columns, for a formula with `.`."""

    def __init__(
        self,
        settings: Settings,
        available: Sequence[str] | None = None,
        orders: Mapping[str, str] | None = None,
    ) -> None:
        """`orders` are those that the training table states, from `stated_orders`."""
        self.available, self._orders = available, orders or {}
        self._keys: list[str] | None = None  # the factors under `encodings`, once `.` is expanded
        self.settings = settings
        settings = self.settings
        model = settings.model
        self.derived = derived = parse_derived(settings.data.derive)
        left, right = split_sides(model.formula, FORMULA)
        if not left:
            raise InputError("name the outcome before the `~`, as in `y ~ x`.", FORMULA)
        right, self.random_terms = split_random_terms(right, derived)
        self.groupings = list(dict.fromkeys(p for term in self.random_terms for p in term.parts))
        """The columns behind the grouping factors, which new rows may lack."""
        if model.segments and model.segments.by:
            self.groupings.append(
                column_expression(model.segments.by, "model.segments.by", derived)
            )
        check_latent_settings(settings, bool(self.random_terms))
        self.outcome = choice.as_chosen(parse_factor(left, FORMULA, derived).expression, settings)
        right, self.absorbed = take_absorbed(right, derived)
        check_absorbed_settings(settings, len(self.absorbed))
        named = {
            "weights": (model.weights and model.weights.column, "model.weights.column"),
            "trials": (model.trials, "model.trials"),
            "offset": (model.offset, "model.offset"),
            "group": (model.group, "model.group"),
            **sampling_columns(settings),
            **choice.choice_columns(settings),
            **{f"column {name}": (name, "model.columns") for name in model.columns},
        }
        self.roles = {
            role: column_expression(name, key, derived)
            for role, (name, key) in named.items()
            if name
        }
        self.roles |= absorbed_roles(self.absorbed)
        self.filter = self._parsed(settings.data.filter, "data.filter")
        split = settings.split
        self.rule = self._parsed(
            str(split.test) if split and split.kind == "rule" else None, "split.test"
        )
        self.split_time = self._column(split and split.column, "split.column")
        self.split_group = (
            self._column(split and split.group, "split.group")
            or (self.roles.get("cluster", self.groupings[0]) if self.groupings else None)
            or self.roles.get("group")
            or self.roles.get("cluster")
        )

        spoken_for = {*self.outcome.sources, *self.outcome.all_derived()}
        spoken_for.update(bookkeeping_columns(settings, available or ()))
        for expression in (*self.roles.values(), *self._split_expressions(), *self.groupings):
            spoken_for.update(expression.names)
        if model.trials in derived and derived[model.trials].text == model.trials:
            spoken_for.update(derived[model.trials].names)  # the two counts of a cbind()
        dot = [
            name for name in dict.fromkeys([*(available or ()), *derived]) if name not in spoken_for
        ]
        self.formulas: dict[str, Formula] = {"": parse_formula(right, FORMULA, derived, dot)}
        for name, text in model.predictors.items():
            key = f"model.predictors.{name}"
            self.formulas[name] = parse_formula(split_sides(text, key)[1], key, derived, dot)
        if model.segments:
            key = "model.segments.formula"
            terms = split_sides(model.segments.formula, key)[1]
            self.formulas[MEMBERSHIP] = parse_formula(terms, key, derived, dot)
        self.formulas |= {term.key: term.formula for term in self.random_terms}
        self.factors = {
            n: f for formula in self.formulas.values() for n, f in formula.factors.items()
        }
        self.factors = choice.alternatives_as_levels(self.factors, settings)
        self.has_dot = any(formula.has_dot for formula in self.formulas.values())
        self.unselected: tuple[str, ...] = ()  # the terms that selection left out
        if available is not None or not self.has_dot:
            self._keys = [f.expression.column or name for name, f in self.factors.items()]
            self.settings = settings
            self._check()

    @property
    def settings(self) -> Settings:
        """The settings in our own terms: `cbind()` has become `trials`, and so on."""
        return self._settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self._settings = with_orders(in_our_terms(choice.with_wide_roles(settings)), self._orders)
        if self._keys is not None and settings.encodings:
            encodings = for_each_predictor(self._settings.encodings, self._keys)
            if encodings != self._settings.encodings:
                self._settings = self._settings.model_copy(update={"encodings": encodings})

    def _parsed(self, text: str | None, key: str) -> Expression | None:
        return None if text is None else parse_expression(text, key, self.derived)

    def _column(self, name: Any, key: str) -> Expression | None:
        return None if name is None else column_expression(name, key, self.derived)

    def _split_expressions(self) -> list[Expression]:
        return list(filter(None, (self.rule, self.split_time, self.split_group)))

    def for_folds(self) -> "Recipe":
        """Return this recipe for fits whose predictions alone are wanted."""
        bare = copy(self)
        bare.roles = {role: e for role, e in self.roles.items() if not is_sampling_role(role)}
        inference = InferenceSettings(covariance="none")
        bare.settings = self.settings.model_copy(
            update={"inference": inference, "evaluation": EvaluationSettings()}
        )
        return bare

    def _check(self) -> None:
        if self.outcome.text in [f.expression.text for f in self.factors.values()]:
            raise InputError(
                f"the outcome {self.outcome.text!r} is also among the terms. Remove it there.",
                FORMULA,
            )
        self._check_encodings()
        known = [*(self.available or ()), *self.derived]
        for formula in self.formulas.values():
            if formula.has_dot and (unknown := formula.removed - set(known)):
                name = min(unknown)
                raise InputError(
                    f"the table has no column {name!r}. {suggest(name, known)}", FORMULA
                )

    def _check_encodings(self) -> None:
        whole = {factor.expression.column or name for name, factor in self.factors.items()}
        for name, chosen in self.settings.encodings.items():
            if name in whole:
                continue
            key = f"encodings.{name}"
            users = [n for n, factor in self.factors.items() if name in _columns(factor.expression)]
            if not users:
                raise InputError(f"the formula has no term {name!r}. {suggest(name, whole)}", key)
            if not chosen.only_missing or chosen.missing == "level":
                raise InputError(
                    f"the formula has {name!r} only inside {users[0]!r}, where it can take no more "
                    f"than a `missing:` policy for numbers. Encode {users[0]!r} under that name.",
                    key,
                )

    def encoding_of(self, factor: Factor) -> EncodingSettings:
        return self.settings.encodings.get(
            factor.expression.column or factor.name, _DEFAULT_ENCODING
        )

    def encoded(self, name: str) -> Expression:
        """Return the column or the factor that a key under `encodings` names."""
        if name in self.factors:
            return self.factors[name].expression
        return column_expression(name, f"encodings.{name}", self.derived)

    def fills_of(self, factor: Factor) -> list[str]:
        """Return the keys under `encodings` whose missing values may be filled in a factor."""
        filler = self._trial_filler()
        filler(factor.expression)
        if not factor.expression.column and self.encoding_of(factor).fills:
            return [*filler.filled, factor.name]
        return list(filler.filled)

    def _trial_filler(self) -> Filler:
        names = [name for name, chosen in self.settings.encodings.items() if chosen.fills]
        return Filler(dict.fromkeys(names, 1.0), self.derived)

    def filled(self, factor: Factor, fills: Mapping[str, float]) -> Factor:
        """Return a factor with the values of `fills` where those columns are missing."""
        if not fills:
            return factor
        expression = Filler(fills, self.derived)(factor.expression)
        if not factor.expression.column and factor.name in fills:
            expression = wholly_filled(expression, fills[factor.name])
        return replace(factor, expression=expression)

    def indicators(self) -> dict[str, str]:
        """Return the name of each term that `missing: indicator` may add, with its column."""
        chosen = self.settings.encodings
        terms = {f"isnull({name})": name for name in chosen if chosen[name].missing == "indicator"}
        return {term: name for term, name in terms.items() if term not in self.factors}

    def as_learned(self, fills: Mapping[str, Mapping[str, float]]) -> "Recipe":
        """Return this recipe with each factor's fills, and with the indicators that `fills` lists."""
        if fills.keys() == self.factors.keys() and not any(fills.values()):
            return self
        learned, possible = copy(self), self.indicators()
        added = {
            term: Factor(term, indicator_of(self.encoded(possible[term])), categorical=False)
            for term in fills
            if term not in self.factors
        }
        learned.factors = {n: self.filled(f, fills[n]) for n, f in self.factors.items()} | added
        learned.formulas = {}
        for predictor, formula in self.formulas.items():
            keys = {key for name in formula.factors for key in fills[name]}
            mains = [term for term in formula.terms if len(term) == 1]
            mains += [
                (term,) for term in added if possible[term] in keys and not is_random(predictor)
            ]
            terms = (*mains, *(term for term in formula.terms if len(term) > 1))
            learned.formulas[predictor] = replace(formula, terms=terms)
        return learned

    def _guarded(self, factor: Factor) -> Expression:
        """Return a factor's expression with the policies that decide which rows it costs."""
        policies = {name: chosen.missing for name, chosen in self.settings.encodings.items()}
        names = (factor.name, *_columns(factor.expression)) if policies else ()
        if all(policies.get(name, "drop") == "drop" for name in names):
            return factor.expression
        filler = self._trial_filler()
        trial = filler(factor.expression)
        return Guarded(
            **{f.name: getattr(factor.expression, f.name) for f in fields(Expression)},
            required={name: self.encoded(name) for name in names if policies.get(name) == "error"},
            kept=self.encoding_of(factor).missing not in ("drop", "error"),
            trial=trial if filler.filled else None,
            unfilled=filler.unfilled,
        )

    @cached_property
    def _term_expressions(self) -> list[Expression]:
        return [self._guarded(factor) for factor in self.factors.values()]

    def scoring_expressions(self) -> list[Expression]:
        """Return what a prediction depends on."""
        roles = [
            e
            for r, e in self.roles.items()
            if r not in ("weights", "trials") and not is_sampling_role(r)
        ]
        return [*self._term_expressions, *roles]

    def fitting_expressions(self, training: bool = True) -> list[Expression]:
        """Return what a row needs in order to be fitted, or else only to be evaluated."""
        roles = [e for role, e in self.roles.items() if training or not is_sampling_role(role)]
        split = [*self._split_expressions(), *self.groupings] if training else []
        return list(dict.fromkeys([self.outcome, *self.scoring_expressions(), *roles, *split]))

    def needs(
        self, expressions: Iterable[Expression], categories: Mapping[str, Category] | None = None
    ) -> Needs:
        """Return the columns behind `expressions`. Learned `categories` keep their text."""
        expressions = list(expressions)
        by_text = {name for name, learned in (categories or {}).items() if learned.edges is None}
        as_text = [
            e for role, e in self.roles.items() if is_unit_role(role) or role == "alternative"
        ]
        as_text += absorbed_roles(self.absorbed).values()
        as_text += [*filter(None, [self.split_group]), *self.groupings]
        as_text += [] if self.settings.model.trials else [self.outcome]
        as_text += [
            factor.expression
            for name, factor in self.factors.items()
            if factor.categorical or self.encoding_of(factor).categorical or name in by_text
        ]
        labels = {e.source_column for e in as_text if e.source_column}
        # Before `.` is expanded, a column that only it names may already have an encoding.
        labels.update(
            name for name, chosen in self.settings.encodings.items() if chosen.categorical
        )
        return Needs(
            {name: key for e in reversed(expressions) for name, key in e.sources.items()},
            labels=frozenset(labels.union(*(e.text_sources for e in expressions))),
            dates=frozenset().union(*(e.date_sources for e in expressions)),
            outcome=None if self.settings.model.trials else self.outcome.source_column,
            letter_case=self.settings.data.letter_case,
            percentages=self.settings.data.percentages,
            wide=choice.wide_needs(self.settings, self.outcome, self.has_dot),
        )

    def _training_expressions(self) -> list[Expression]:
        scenarios = scenario_expressions(named_scenarios(self.settings.choice), self.derived)
        by = [self._column(name, "inference.by") for name in self.settings.inference.by]
        return [*self.fitting_expressions(), *filter(None, [self.filter, *by]), *scenarios]

    def training_needs(self) -> Needs:
        """Return the columns that a fit reads, having refused what only a saved model may hold."""
        self._refuse_counts_as_classes()
        needs = self.needs(self._training_expressions())
        needs = replace(
            needs,
            patterns=dict.fromkeys(
                replicate_patterns(self.settings), "inference.survey.replicates"
            ),
        )
        removed = frozenset().union(*(formula.removed for formula in self.formulas.values()))
        return replace(needs, everything=self.has_dot, ignored=removed - needs.names.keys())

    def _refuse_counts_as_classes(self) -> None:
        model = self.settings.model
        if model.trials or _may_take_numbers(model.likelihood):
            return
        if what := _sum_or_proportion(self.outcome.tree):
            raise InputError(
                f"the outcome {self.outcome.text!r} is a {what}, and each of its values would "
                "become a class. For counts of events, write `cbind(events, non_events) ~ ...`, or "
                "`events ~ ...` with `trials: COLUMN`. If you do mean classes, derive the column "
                "under `data.derive`.",
                FORMULA,
            )

    def for_table(self, table: Table) -> "Recipe":
        """Return this recipe with `.` expanded over the table's columns, and its stated orders."""
        recipe = self
        if self.has_dot:
            recipe = Recipe(self.settings, [*table.columns, *table.unread], self._orders)
        orders = stated_orders(table, recipe._training_expressions(), self.derived)
        return Recipe(self.settings, recipe.available, orders) if orders else recipe


def _may_take_numbers(likelihood: Any) -> bool:
    """Say whether a likelihood, as the settings give it, may take its outcome as a number."""
    if likelihood is None or isinstance(likelihood, str):
        return ":" in (likelihood or "")  # the user's own, which is not loaded yet
    return getattr(likelihood, "outcomes", None) is None


def _sum_or_proportion(outcome: ast.expr) -> str | None:
    match outcome:
        case ast.Call(ast.Name("I"), [inner]):
            return _sum_or_proportion(inner)
        case Chain() if any(isinstance(op, ast.Div) for op in outcome.operators):
            return "proportion"
        case Chain() if any(isinstance(op, ast.Add) for op in outcome.operators):
            n_columns = sum(constant_of(operand) is ... for operand in outcome.operands)
            return "sum" if n_columns > 1 else None
    return None


def _columns(expression: Expression) -> list[str]:
    """Return the columns behind an expression, derived or not."""
    return [*expression.sources, *expression.all_derived()]
