"""Long sums and products. Python nests `a + b + c` one level a term; here they are flat."""

import ast
import io
import tokenize
from dataclasses import dataclass

_BLOCK_TERMS = 200
_SAME_PRECEDENCE = ((ast.Add, ast.Sub), (ast.Mult, ast.Div))
_ENDS_A_SUM = {",", ")", "]", "}", "<", "<=", ">", ">=", "==", "!=", "and", "or", "not", "in"}
_BEFORE_A_SIGN = (_ENDS_A_SUM - set(")]}")) | {"(", "[", "{", "+", "-", "*", "/", "//", "%", "**"}


class Chain(ast.expr):
    """Operands with an operator between each two, worked out from left to right."""

    _fields = ("operands", "operators")
    operands: list[ast.expr]
    operators: list[ast.operator]


def as_chain(node: ast.expr) -> ast.expr:
    """Return a sum or a product as a `Chain`, and any other node as it is."""
    for family in _SAME_PRECEDENCE:
        first, operands, operators = node, list[ast.expr](), list[ast.operator]()
        while isinstance(first, ast.BinOp) and isinstance(first.op, family):
            operands.append(first.right)
            operators.append(first.op)
            first = first.left
        if operators:
            chain = Chain()
            chain.operands, chain.operators = [first, *operands[::-1]], operators[::-1]
            return chain
    return node


def parse_python(text: str) -> ast.expr:
    """Parse an expression, even one with a longer sum than Python's own parser can nest."""
    source = f"({text}\n)"
    if source.count("+") + source.count("-") > 5 * _BLOCK_TERMS:
        source = _in_blocks(source)
    return ast.parse(source, mode="eval").body


@dataclass
class _OpenSum:
    n_signs: int = 0
    in_block: bool = False


def _in_blocks(source: str) -> str:
    """Regroup long sums: `a + b - c + d` becomes `a + b + (0 - c + d)`."""
    try:
        tokens = [token.string for token in tokenize.generate_tokens(io.StringIO(source).readline)]
    except tokenize.TokenError as error:
        raise SyntaxError(str(error)) from None
    written, sums, previous = list[str](), [_OpenSum()], "("
    for token in tokens:
        if not token.strip() or token.startswith("#"):
            continue
        current = sums[-1]
        if token in _ENDS_A_SUM:
            if current.in_block:
                written.append(")")
            sums[-1] = _OpenSum()
        elif token in ("+", "-") and previous not in _BEFORE_A_SIGN:
            current.n_signs += 1
            if current.n_signs % _BLOCK_TERMS == 0:
                written.append(") + (0" if current.in_block else "+ (0")
                current.in_block = True
        if token in ("(", "[", "{"):
            sums.append(_OpenSum())
        elif token in (")", "]", "}") and len(sums) > 1:
            sums.pop()
        written.append(token)
        previous = token
    return " ".join(written)


def nesting(tree: ast.expr) -> int:
    """Return the depth of a tree, found without recursion."""
    depth, level = 0, [tree]
    while level:
        depth += 1
        children = (child for node in level for child in ast.iter_child_nodes(node))
        level = [child for child in children if isinstance(child, ast.expr)]
    return depth
