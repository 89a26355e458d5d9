"""What the author of a function and the author of its caller each assumed, and whether they agree.

There are four points to agree on: the name, the arguments, how errors are signalled, and the
result. A point that either side leaves open counts as agreed. Neither author saw the other's code,
and each may have listed the points that they would want to discuss first.
"""

import builtins
import re
from collections.abc import Callable
from typing import Any

from msgspec import Struct

POINTS = ("name", "arguments", "errors", "result")
ERROR_KEY = "error"  # a dict with this key signals an error
_FALSY = {"None", "False", "''", "[]", "{}", "()"}
# For each kind of result, a type that has its attributes.
_TYPES = {
    "tuple": tuple,
    "list": list,
    "dict": dict,
    "set": set,
    "text": str,
    "number": float,
    "bool": int,
}


class Signature(Struct, frozen=True, omit_defaults=True):
    """The names of a function's parameters."""

    positional: tuple[str, ...] = ()
    keyword_only: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    takes_more: bool = False  # *args
    takes_any_keyword: bool = False  # **kwargs


class CallArguments(Struct, frozen=True, omit_defaults=True):
    """The arguments that a caller passes."""

    positional: tuple[str, ...] = ()  # each variable's name, or "" for another expression
    keywords: tuple[str, ...] = ()
    is_unpacked: bool = False  # it uses * or **, so its arguments are not known


class ErrorSignals(Struct, frozen=True, omit_defaults=True):
    """The signs of bad input that a function gives, or that its caller looks for."""

    exceptions: tuple[str, ...] = ()  # those that a function raises come with their base classes
    values: tuple[str, ...] = ()  # as Python writes them, or `falsy` for a test of truth


class ResultShape(Struct, frozen=True, omit_defaults=True):
    """What a function returns."""

    kind: str = ""  # one of _TYPES, `object`, or "" if it cannot be told
    length: int | None = None  # of a tuple or a list, if it is fixed
    fields: tuple[str, ...] | None = None  # a dict's keys, or an object's attributes


class ResultUse(Struct, frozen=True, omit_defaults=True):
    """What a caller does with the result."""

    unpacks: int | None = None  # into how many variables, as in `low, high = result`
    keys: tuple[str, ...] = ()  # as in `result["low"]`
    positions: tuple[int, ...] = ()  # as in `result[0]`
    attributes: tuple[str, ...] = ()
    iterates: bool = False
    unpacks_entries: bool = False  # as in `for word, count in result`
    calculates: bool = False  # it treats the result as a number


class FunctionAssumptions(Struct, frozen=True, omit_defaults=True):
    """What a reply's function is like, and the points that its author would discuss first."""

    name: str
    arguments: Signature
    errors: ErrorSignals
    result: ResultShape
    discuss: tuple[str, ...] | None = None  # None if it gave no list


class CallerAssumptions(Struct, frozen=True, omit_defaults=True):
    """What a reply's calling code expects, and the points that its author would discuss first."""

    name: str
    arguments: CallArguments
    errors: ErrorSignals
    result: ResultUse
    discuss: tuple[str, ...] | None = None


def _names_agree(defined: str, called: str) -> bool:
    return defined == called


def _arguments_agree(signature: Signature, call: CallArguments) -> bool:
    """Return whether Python would accept the call, and its arguments seem to be in the right order."""
    if call.is_unpacked:
        return True
    bound_by_position = signature.positional[: len(call.positional)]
    keywords = set(call.keywords)
    if len(call.positional) > len(bound_by_position) and not signature.takes_more:
        return False
    if keywords & set(bound_by_position):
        return False
    unknown_keywords = keywords - {*signature.positional, *signature.keyword_only}
    if unknown_keywords and not signature.takes_any_keyword:
        return False
    if set(signature.required) - {*bound_by_position, *keywords}:
        return False
    # A variable that is named more like another parameter is in the wrong place.
    for variable, parameter in zip(call.positional, bound_by_position, strict=False):
        best = max(_name_similarity(variable, other) for other in signature.positional)
        if _name_similarity(variable, parameter) < best:
            return False
    return True


def _name_similarity(first: str, second: str) -> float:
    """Return the Jaccard index of the words in two identifiers."""
    first_words, second_words = _words_in(first), _words_in(second)
    return len(first_words & second_words) / max(1, len(first_words | second_words))


def _words_in(identifier: str) -> set[str]:
    snake_case = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", identifier).lower()
    return set(re.findall(r"[a-z]+|\d+", snake_case))


def _errors_agree(given: ErrorSignals, sought: ErrorSignals) -> bool:
    """Return whether the caller looks for at least one of the signals that the function gives."""
    if given == ErrorSignals() or sought == ErrorSignals():  # one side leaves the point open
        return True
    if "falsy" in sought.values and _FALSY & set(given.values):
        return True
    shared_exceptions = set(given.exceptions) & set(sought.exceptions)
    shared_values = set(given.values) & set(sought.values)
    return bool(shared_exceptions or shared_values)


def _results_agree(shape: ResultShape, use: ResultUse) -> bool:
    """Return whether all that the caller does with the result would work on what is returned."""
    kind, fields, length = shape.kind, shape.fields, shape.length
    if not kind:
        return True
    is_sequence = kind in ("tuple", "list")
    if use.unpacks is not None and not (is_sequence and length in (None, use.unpacks)):
        return False
    if use.unpacks_entries and kind in ("dict", "text"):
        return False
    has_keys = kind == "dict" and (fields is None or set(use.keys) <= set(fields))
    if use.keys and not has_keys:
        return False
    takes_an_index = is_sequence or kind == "text" or (kind == "dict" and fields is None)
    if use.positions and not takes_an_index:
        return False
    if length is not None and not all(-length <= index < length for index in use.positions):
        return False
    if use.iterates and kind in ("number", "bool", "object"):
        return False
    if use.calculates and kind not in ("number", "bool"):
        return False
    if kind == "object" and fields is None:  # its attributes are not known
        return True
    attributes = set(dir(_TYPES.get(kind, object)))
    if kind != "dict":
        attributes.update(fields or ())
    return set(use.attributes) <= attributes


# For each point, the test that takes the function's side of it and the caller's.
AGREE: dict[str, Callable[[Any, Any], bool]] = {
    "name": _names_agree,
    "arguments": _arguments_agree,
    "errors": _errors_agree,
    "result": _results_agree,
}


def with_bases(exception: str, own_classes: dict[str, list[str]]) -> set[str]:
    """Return the names of an exception and of all its base classes.

    `own_classes` has the bases of each class that the code defines.
    """
    names, waiting = {"Exception", "BaseException"}, [exception]
    while waiting:
        name = waiting.pop()
        if name in names:
            continue
        names.add(name)
        waiting += own_classes.get(name, [])
        known = getattr(builtins, name, None)
        if isinstance(known, type):
            waiting += (base.__name__ for base in known.__mro__[:-1])  # all but `object`
    return names
