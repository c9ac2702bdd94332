"""What each database needs that sqlglot does not translate: safe casts, infinity and NaN."""

from dataclasses import dataclass

from jaxlogit.errors import InputError, suggest


@dataclass(frozen=True)
class Dialect:
    """Templates in which `cell` is a column of any type, `word` its text, and `x` a number."""

    name: str
    written_in: str = "duckdb"
    """The dialect of these templates."""
    number: str = "TRY_CAST(word AS DOUBLE)"
    """A cell's number, and NULL if it holds none."""
    stored_number: str | None = None
    """A quicker way for a column that should hold numbers, which is an error for any other cell."""
    is_float32: str | None = None
    """Whether a column has single precision, in which a value stands for its shortest decimal."""
    seconds: str = "FLOOR(EPOCH(TRY_CAST(word AS TIMESTAMP)))"
    """Since 1970."""
    infinity: str = "CAST('Infinity' AS DOUBLE)"
    without_nan: str = "CASE WHEN ABS(x) <= infinity THEN x END"
    in_code_point_order: str = "word"
    inlines_steps: bool = False
    """It would copy a step's expressions into each later use, unless the step has an OFFSET."""
    has_arrays: bool = False
    """It finds an entry of a constant array at once, where a CASE would try them in turn."""
    longest_name: int | None = None
    """In bytes, where a longer name would be cut short with no error."""


_NUMERAL = "^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]+)?$|^-?Infinity$"
# SQLite casts any text to a number, as 0 if need be. The comparison holds only if it is one.
_SQLITE_NUMBER = "CASE WHEN cell = CAST(cell AS REAL) THEN CAST(cell AS REAL) END"

# By way of its text, a single-precision number is the decimal that it stands for.
_DUCKDB_NUMBER = """CASE WHEN TYPEOF(cell) = 'FLOAT' THEN TRY_CAST(word AS DOUBLE)
    ELSE TRY_CAST(cell AS DOUBLE) END"""

_ALL = (
    Dialect(
        "sqlite",
        written_in="sqlite",
        number=_SQLITE_NUMBER,
        seconds="CAST(STRFTIME('%s', word) AS REAL)",
        infinity="9e999",
        without_nan="x",
        inlines_steps=True,
    ),
    Dialect(
        "duckdb",
        number=_DUCKDB_NUMBER,
        stored_number="CAST(cell AS DOUBLE)",
        is_float32="TYPEOF(cell) = 'FLOAT'",
        has_arrays=True,
        without_nan="NULLIF(x, CAST('NaN' AS DOUBLE))",
    ),
    Dialect(
        "postgres",
        written_in="postgres",
        is_float32="PG_TYPEOF(cell) = PG_TYPEOF(CAST(0 AS REAL))",
        stored_number="CAST(cell AS DOUBLE PRECISION)",
        has_arrays=True,
        number=f"CASE WHEN word ~ '{_NUMERAL}' THEN CAST(word AS DOUBLE PRECISION) END",
        seconds="CAST(FLOOR(EXTRACT(EPOCH FROM CAST(word AS TIMESTAMP))) AS DOUBLE PRECISION)",
        without_nan="NULLIF(x, CAST('NaN' AS DOUBLE PRECISION))",
        in_code_point_order='word COLLATE "C"',
        inlines_steps=True,
        longest_name=63,
    ),
    *map(Dialect, ("bigquery", "databricks", "snowflake", "spark", "trino")),
)
DIALECTS = {dialect.name: dialect for dialect in _ALL}


def dialect_named(name: str) -> Dialect:
    name = str(name).lower()
    found = DIALECTS.get("postgres" if name == "postgresql" else name)
    if found is None:
        raise InputError(f"SQL is not written for {name!r}. {suggest(name, DIALECTS)}", "dialect")
    return found
