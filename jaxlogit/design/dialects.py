"""Formulas as R and patsy spell them, rewritten as our own formula and settings.

`cbind(dead, alive) ~ ns(dose, 3)` becomes `dead ~ dose`, with `trials` and a spline encoding. The
result has none of those spellings left, so rewriting it again changes nothing.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from jaxlogit.design.formula import (
    FORMULA,
    WrittenCall,
    masked,
    parse_factor,
    parse_formula,
    split_sides,
    term_name,
    written_calls,
)
from jaxlogit.design.groups.absorbed import split_absorbed
from jaxlogit.design.groups.random_terms import split_random_terms
from jaxlogit.errors import InputError
from jaxlogit.settings import EncodingSettings, Settings, validated
from jaxlogit.tables.expressions import hide_backticks
from jaxlogit.tables.functions import EQUIVALENTS

_PACKAGE = re.compile(r"(?<![\w.])(?:np\.|numpy\.|(?:splines|stats|survival|base)::)(?=[\w.]+\()")
_AS_CATEGORY = ("factor", "as.factor", "as.character")
_NAME = re.compile(r"(?!\d)[\w.]+|`[^`]*`")
_MOST_POWERS = 20


def in_our_terms(settings: Settings) -> Settings:
    """Return `settings` with the functions of R and patsy in its formulas put in our own terms."""
    model, rewriter = settings.model, _Rewriter(settings)
    terms, absorbed = split_absorbed(model.formula)
    if all(map(_is_ours, (terms, *model.predictors.values()))):
        return settings
    formula = rewriter.formula(terms, FORMULA) + absorbed
    predictors = {
        name: rewriter.formula(text, f"model.predictors.{name}")
        for name, text in model.predictors.items()
    }
    if formula == model.formula and predictors == model.predictors:
        return settings
    rewriter.refuse_mixed_uses()
    changes = rewriter.model | {"formula": formula, "predictors": predictors}
    return settings.model_copy(
        update={
            "model": model.model_copy(update=changes),
            "data": settings.data.model_copy(update={"derive": rewriter.derive}),
            "encodings": rewriter.encodings,
        }
    )


def _is_ours(formula: str) -> bool:
    """Say whether a formula needs no rewriting. One that parses as it is keeps its meaning."""
    if "(" not in formula:
        return True
    try:
        left, right = split_sides(formula, FORMULA)
        if left:
            parse_factor(left, FORMULA, {})
        parse_formula(split_random_terms(right, {})[0], FORMULA, {}, [])
    except InputError:
        return False
    return True


@dataclass(frozen=True)
class _Encoded:
    """A term whose function became an encoding, which holds wherever the term is."""

    term: str
    call: str
    key: str


class _Rewriter:
    """Rewrites formulas, and gathers the settings that stand in for what it takes out of them."""

    def __init__(self, settings: Settings) -> None:
        self.given = settings.model
        self.model: dict[str, Any] = {}
        self.derive = dict(settings.data.derive)
        self.encodings = dict(settings.encodings)
        self._key = FORMULA
        self._encoded: list[_Encoded] = []
        self._plain_terms: set[str] = set()

    def formula(self, text: str, key: str) -> str:
        self._key = key
        text = _with_backticks(_without_packages(text))
        tilde = masked(text).find("~")
        if tilde < 0:
            return text  # the parser words the fault
        left, right = text[:tilde], text[tilde + 1 :]
        if key == FORMULA:
            left, right = self._outcome(left), self._without_roles(right)
        return f"{left}~{self._terms(right)}"

    def _fault(self, call: WrittenCall, advice: str | None = None) -> InputError:
        advice = advice or EQUIVALENTS[call.name]
        return InputError(f"{call.text} cannot be used like this: {advice}", self._key)

    def _set(self, call: WrittenCall, key: str, value: str) -> None:
        if self.model.get(key, getattr(self.given, key)) not in (None, value):
            raise self._fault(call, f"`model.{key}` is set already. Keep one of the two.")
        self.model[key] = value

    def _column(self, code: str) -> str:
        """Return the name of a column that holds `code`, deriving it if it is an expression."""
        if _NAME.fullmatch(code):
            return code.strip("`")
        self.derive[code] = code
        return code

    def _outcome(self, left: str) -> str:
        call = _whole_call(left)
        if call and call.name in _AS_CATEGORY:
            return f"{self._arguments(call, 'x')['x']} "
        if not call or call.name != "cbind":
            return left
        if len(call.arguments) != 2:
            raise self._fault(call)
        events, others = (code for _, code in call.arguments)
        total = re.fullmatch(rf"({_NAME.pattern})\s*-\s*{re.escape(_operand(events))}", others)
        trials = total[1] if total else f"{_operand(events)} + {_operand(others)}"
        self._set(call, "trials", self._column(trials))
        return f"{events} "

    def _without_roles(self, right: str) -> str:
        """Take `offset()` and `strata()` out of the terms, since they are settings of the model."""
        calls = [call for call in written_calls(right) if call.name in ("offset", "strata")]
        offsets = []
        for call in reversed(calls):
            before, after = right[: call.start].rstrip(), right[call.end :].lstrip()
            nested = masked(before).count("(") != masked(before).count(")")
            if nested or before[-1:] not in ("", "+") or after[:1] not in ("", "+", "-"):
                raise self._fault(call)
            if len(call.arguments) != 1:
                raise self._fault(call, "give it one column or expression.")
            code = call.arguments[0][1]
            if call.name == "offset":
                offsets.append((call, code))
            else:
                self._set(call, "group", self._column(code))
                self.model["likelihood"] = self.given.likelihood or "conditional"
            kept = before.removesuffix("+").rstrip()
            rest = f"{kept} {after}" if kept else f" {after.removeprefix('+').lstrip() or '1'}"
            right = rest.rstrip()
        if offsets:
            codes = [code for _, code in reversed(offsets)]
            total = codes[0] if len(codes) == 1 else " + ".join(map(_operand, codes))
            self._set(offsets[0][0], "offset", self._column(total))
        return right

    def _terms(self, right: str) -> str:
        pieces, position = [], 0
        for call in written_calls(right):
            between, term = right[position : call.start], self._term(call)
            self._plain_terms.update(name.strip("`") for name in _NAME.findall(between))
            if term == call.text:
                self._plain_terms.add(_squeezed(term))
            pieces += [between, term]
            position = call.end
        self._plain_terms.update(name.strip("`") for name in _NAME.findall(right[position:]))
        return "".join([*pieces, right[position:]])

    def _term(self, call: WrittenCall) -> str:
        if call.name in _AS_CATEGORY:
            return f"C({_argument_as_code(self._arguments(call, 'x')['x'])})"
        if call.name == "relevel":
            given = self._arguments(call, "x", "ref")
            return self._with_reference(call, given["x"], given.get("ref", ""))
        if call.name == "C" and len(call.arguments) > 1:
            return self._treatment(call)
        if call.name == "scale":
            return self._number(call, self._arguments(call, "x")["x"], {"kind": "standardize"})
        if call.name == "ns":
            return self._spline(call)
        if call.name == "poly":
            return self._powers(call)
        if "." in call.name and call.name in EQUIVALENTS:  # such as is.na, which is not Python
            raise self._fault(call)
        return call.text

    def _arguments(self, call: WrittenCall, *names: str) -> dict[str, str]:
        """Return a call's arguments by name. It may have only `names`, and needs the first."""
        given = {name: code for name, code in call.arguments if name}
        unnamed = [code for name, code in call.arguments if not name]
        given |= dict(zip([name for name in names if name not in given], unnamed, strict=False))
        if (
            len(given) != len(call.arguments)
            or given.keys() - set(names)
            or not given.get(names[0])
        ):
            raise self._fault(call)
        return given

    def _constant(self, call: WrittenCall, code: str) -> Any:
        """Return a number, a text or a list of them, which may be written `c(1, 2)`."""
        try:
            return ast.literal_eval(re.sub(r"^c\((.*)\)$", r"[\1]", code, flags=re.DOTALL))
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            raise self._fault(call, f"write out the value of {code or 'each argument'}.") from None

    def _treatment(self, call: WrittenCall) -> str:
        given = self._arguments(call, "x", "contrast")
        contrast = _whole_call(given["contrast"])
        if given["contrast"] in ("Treatment", "Treatment()", "contr.treatment"):
            return f"C({given['x']})"
        if not contrast or contrast.name != "Treatment":
            raise self._fault(call)
        reference = self._arguments(contrast, "reference")["reference"]
        return self._with_reference(call, given["x"], reference)

    def _with_reference(self, call: WrittenCall, code: str, reference: str) -> str:
        inner = _whole_call(code)
        if inner and inner.name in (*_AS_CATEGORY, "C"):
            code = self._arguments(inner, "x")["x"]
        level = self._constant(call, reference)
        if call.name == "relevel" and not isinstance(level, str):  # R would count the levels
            raise self._fault(call, "name the reference level in quotes, as in ref='2'.")
        term = f"C({_argument_as_code(code)})"
        self._encode(call, term, {"reference": level})
        return term

    def _spline(self, call: WrittenCall) -> str:
        given = self._arguments(call, "x", "df", "knots", "Boundary.knots")
        keys: dict[str, Any] = {"kind": "spline"}
        if "knots" in given:
            knots = self._constant(call, given["knots"])
            keys["knots"] = knots if isinstance(knots, list | tuple) else [knots]
        else:
            keys["df"] = self._constant(call, given.get("df", "1"))
        if "Boundary.knots" in given:
            keys["boundary"] = self._constant(call, given["Boundary.knots"])
        return self._number(call, given["x"], keys)

    def _powers(self, call: WrittenCall) -> str:
        given = self._arguments(call, "x", "degree", "raw")
        degree = self._constant(call, given.get("degree", "1"))
        if given.get("raw") not in ("TRUE", "T", "True") or degree not in range(
            1, _MOST_POWERS + 1
        ):
            raise self._fault(call)
        powers = [f"I({_operand(given['x'])}**{power})" for power in range(2, int(degree) + 1)]
        self._plain_terms.add(_squeezed(_as_term(given["x"])).strip("`"))
        return f"({' + '.join([_as_term(given['x']), *powers])})"

    def _number(self, call: WrittenCall, code: str, keys: dict[str, Any]) -> str:
        term = _as_term(code)
        self._encode(call, term, keys)
        self._encoded.append(_Encoded(_squeezed(term).strip("`"), call.text, self._key))
        return term

    def _encode(self, call: WrittenCall, term: str, keys: dict[str, Any]) -> None:
        factor = parse_factor(term_name(hide_backticks(term).strip()), self._key, {})
        name = factor.expression.column or factor.name
        earlier = self.encodings.get(name, EncodingSettings()).model_dump(exclude_defaults=True)
        try:
            wanted = validated(EncodingSettings, keys).model_dump(exclude_defaults=True)
            self.encodings[name] = validated(EncodingSettings, earlier | wanted)
        except InputError as error:
            raise self._fault(call, str(error)) from None
        if any(earlier.get(key, value) != value for key, value in wanted.items()):
            raise self._fault(call, f"{name!r} has another encoding already. Keep one of the two.")

    def refuse_mixed_uses(self) -> None:
        for encoded in self._encoded:
            if encoded.term in self._plain_terms:
                raise InputError(
                    f"{encoded.call} encodes its column in every term, and the formula also has it "
                    "as it is. Write it alike each time, or put I() around the plain one.",
                    encoded.key,
                )


def _squeezed(term: str) -> str:
    return term if _NAME.fullmatch(term) else "".join(term.split())


def _whole_call(code: str) -> WrittenCall | None:
    call = next(written_calls(code), None)
    return call if call and call.text == code.strip() else None


def _argument_as_code(code: str) -> str:
    """Return an argument as an expression, in which a name with a dot needs backticks."""
    return f"`{code}`" if "." in code and "`" not in code and _NAME.fullmatch(code) else code


def _operand(code: str) -> str:
    return _argument_as_code(code) if _NAME.fullmatch(code) or _whole_call(code) else f"({code})"


def _as_term(code: str) -> str:
    return code if _NAME.fullmatch(code) or _whole_call(code) else f"I({code})"


def _from_the_end(pattern: re.Pattern[str], text: str) -> Iterator[re.Match[str]]:
    """Yield the matches outside quotes, last first, so that replacing one moves none to come."""
    return reversed(list(pattern.finditer(masked(text))))


def _without_packages(text: str) -> str:
    """Return `log(x)` for `np.log(x)`, and `ns(x)` for `splines::ns(x)`."""
    for found in _from_the_end(_PACKAGE, text):
        text = text[: found.start()] + text[found.end() :]
    return text


def _with_backticks(text: str) -> str:
    """Return a name in backticks for each of patsy's `Q('name')`."""
    for found in _from_the_end(re.compile(r"""(?<![\w.])Q\(\s*(['"]_*['"])\s*\)"""), text):
        name = text[found.start(1) + 1 : found.end(1) - 1]
        if "`" not in name and "\\" not in name:
            text = f"{text[: found.start()]}`{name}`{text[found.end() :]}"
    return text
