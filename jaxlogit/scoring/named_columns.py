"""Lets a model of arrays score a table, in which each column of its matrix has a name."""

from dataclasses import replace

import numpy as np

from jaxlogit.design.encoder import MATRIX, Encoder, MatrixEncoder
from jaxlogit.tables.table import Needs, Table


def matrix_columns(encoder: Encoder) -> list[str]:
    """Return the names of the matrix's columns. A model with a formula has none."""
    return encoder.names[1:] if isinstance(encoder, MatrixEncoder) else []


def with_matrix_needs(needs: Needs, encoder: Encoder) -> Needs:
    columns = matrix_columns(encoder)
    return replace(
        needs,
        names={**needs.names, **dict.fromkeys(columns, "")},
        numbers=needs.numbers.union(columns),
        outcome=None if needs.outcome in columns else needs.outcome,
    )


def with_matrix(table: Table, encoder: Encoder) -> Table:
    """Return the table with the named columns stacked, if the model reads a matrix."""
    if not isinstance(encoder, MatrixEncoder):
        return table
    table = table.compact()
    columns = [table[name] for name in matrix_columns(encoder)]
    matrix = np.array(columns, np.float64).reshape(len(columns), len(table)).T
    return replace(table, columns={**table.columns, MATRIX: matrix})
