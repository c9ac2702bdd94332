"""A query as named values, each computed once, in the first step that has all of its inputs."""

import re
from collections.abc import Iterable, Mapping, Sequence

from sqlglot import ErrorLevel, exp

from jaxlogit.arrays import Array
from jaxlogit.errors import InputError
from jaxlogit.export.dialects import Dialect
from jaxlogit.export.syntax import Sql, as_double, by_code, fill, integer, numeral, quoted

_SOURCE = "source"
_NAME_PART = r'"(?:[^"]|"")+"|[^."][^.]*'
_LONGEST_HINT = 24


class Query:
    """Gathers values and the conditions under which a row is scored, and writes the SELECT."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.requirements: dict[Sql, None] = {}
        """What must hold of a row for `predict` to give it a result."""
        self.required_numbers: set[Sql] = set()
        self._names: dict[Sql, str] = {}
        self._values: dict[str, Sql] = {}
        self._steps: dict[str, int] = {}

    @property
    def infinity(self) -> Sql:
        return fill(self.dialect.infinity, self.dialect.written_in)

    def native(self, template: str, **parts: Sql) -> Sql:
        """Fill one of the dialect's own templates."""
        return fill(template, self.dialect.written_in, infinity=self.infinity, **parts)

    def without_nan(self, number: Sql) -> Sql:
        """Return a number with NULL for NaN, which some databases rank above all others."""
        return self.native(self.dialect.without_nan, x=number)

    def source(self, name: str) -> Sql:
        """Return a column of the user's table, under a name that cannot clash with ours."""
        # Unqualified, SQLite would take the quoted name of an absent column for text.
        return self._named(exp.Column(this=quoted(name), table=quoted(_SOURCE)), name, step=1)

    def let(self, value: Sql, hint: str) -> Sql:
        """Return a name for `value`, so that it is written and computed once."""
        if isinstance(value, exp.Column):
            return value
        step = 1 + max((self._steps[name] for name in _used([value])), default=0)
        return self._named(value, hint, step)

    def _named(self, value: Sql, hint: str, step: int) -> Sql:
        if value not in self._names:
            stem = "_".join(re.findall("[a-z][a-z0-9]*", hint.lower()))[:_LONGEST_HINT]
            name = f"{stem or 'value'}_{len(self._names) + 1}"
            self._names[value], self._values[name], self._steps[name] = name, value, step
        return exp.column(self._names[value])

    def require(self, condition: Sql) -> None:
        self.requirements[condition] = None

    def looked_up(self, code: Sql, values: Sequence[float] | Array, whole: bool = False) -> Sql:
        """Return `values[code]`, as doubles unless they are `whole`."""
        entries = [integer(int(value)) if whole else numeral(value) for value in values]
        if not whole:  # one cast makes PostgreSQL take them all as doubles
            entries[-1] = as_double(entries[-1])
        if not self.dialect.has_arrays:
            return by_code(code, entries)
        array = exp.Paren(this=exp.Array(expressions=entries))
        return exp.Bracket(this=array, expressions=[fill("code + 1", code=code)], offset=1)

    def finite(self, number: Sql) -> Sql:
        """Return a name for a number without which a row is not scored."""
        number = self.let(number, "number")
        self.required_numbers.add(number)
        self.require(fill("ABS(x) < infinity", x=number, infinity=self.infinity))
        return number

    def select(self, outputs: Mapping[str, Sql], table: str) -> str:
        """Return the query that gives `outputs` for each row of `table`."""
        self._check_names(outputs)
        source = _table_named(table)
        # A step with the table's own name would hide the table.
        stem = "stage" if source.name.lower().startswith("step") else "step"
        needed = _used(outputs.values())
        n_steps = max((self._steps[name] for name in needed), default=1)

        def reading(columns: list[Sql], step: int) -> exp.Select:
            earlier = exp.table_(f"{stem}_{step - 1}") if step > 1 else source
            return exp.Select(expressions=columns or [integer(1)], from_=exp.From(this=earlier))

        steps = []
        for step in range(n_steps, 0, -1):
            carried = [name for name in self._values if name in needed and self._steps[name] < step]
            new = [name for name in self._values if name in needed and self._steps[name] == step]
            columns: list[Sql] = [exp.column(name) for name in carried]
            columns += [exp.Alias(this=self._values[n], alias=exp.to_identifier(n)) for n in new]
            select = reading(columns, step)
            if self.dialect.inlines_steps and step > 1:
                select.set("offset", exp.Offset(expression=integer(0)))
            alias = exp.TableAlias(this=exp.to_identifier(f"{stem}_{step}"))
            steps.append(exp.CTE(this=select, alias=alias))
            needed = {*carried, *_used(self._values[name] for name in new)}
        final: list[Sql] = [exp.Alias(this=v, alias=quoted(name)) for name, v in outputs.items()]
        query = reading(final, n_steps + 1)
        query.set("with_", exp.With(expressions=steps[::-1]))
        return query.sql(
            self.dialect.name, pretty=True, max_text_width=100, unsupported_level=ErrorLevel.RAISE
        )

    def _check_names(self, names: Iterable[str]) -> None:
        most = self.dialect.longest_name
        for name in names:
            if most and len(name.encode()) > most:
                raise InputError(
                    f"the column {name!r} cannot be exported to {self.dialect.name}, whose names "
                    f"have at most {most} bytes. Give the class or the column a shorter name."
                )


def _used(values: Iterable[Sql]) -> set[str]:
    """Return the names of the query's own values that some others are computed from."""
    columns = (column for value in values for column in value.find_all(exp.Column))
    return {column.name for column in columns if not column.table}


def _table_named(text: str) -> exp.Table:
    """Read `schema.table`. A part that has a dot of its own stands in double quotes."""
    if not re.fullmatch(rf"(?:(?:{_NAME_PART})\.){{0,2}}(?:{_NAME_PART})", text):
        raise InputError(
            f"{text!r} is not a table's name. Write `table` or `schema.table`, with double quotes "
            "around a part that has a dot.",
            "table",
        )
    parts = [
        quoted(part[1:-1].replace('""', '"') if part.startswith('"') else part)
        for part in re.findall(_NAME_PART, text)
    ]
    places = dict(zip(("this", "db", "catalog"), reversed(parts), strict=False))
    return exp.Table(**places, alias=exp.TableAlias(this=quoted(_SOURCE)))
