"""What each side assumed, and whether the two agree. A point that either leaves open agrees."""

import builtins
import re

from msgspec import Struct

POINTS = ("name", "arguments", "errors", "result")
ERROR_KEY = "error"  # in a dict, it is a signal
_FALSY = {"None", "False", "''", "[]", "{}", "()"}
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
    positional: tuple[str, ...] = ()
    keyword_only: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    takes_more: bool = False  # *args
    takes_any_keyword: bool = False


class Call(Struct, frozen=True, omit_defaults=True):
    positional: tuple[str, ...] = ()  # each variable's name, or "" for another expression
    keywords: tuple[str, ...] = ()
    is_unpacked: bool = False  # with * or **, so it cannot be told


class Signals(Struct, frozen=True, omit_defaults=True):
    """Of bad input: those that a function gives, or those that its caller looks for."""

    exceptions: tuple[str, ...] = ()  # a function's come with their base classes
    values: tuple[str, ...] = ()  # as Python writes them, or `falsy` for a test of truth


class Shape(Struct, frozen=True, omit_defaults=True):
    kind: str = ""  # one of _TYPES, `object`, or "" if it cannot be told
    length: int | None = None
    fields: tuple[str, ...] | None = None  # a dict's keys, or an object's attributes


class Use(Struct, frozen=True, omit_defaults=True):
    """What a caller does with the result."""

    unpacks: int | None = None
    keys: tuple[str, ...] = ()
    positions: tuple[int, ...] = ()
    attributes: tuple[str, ...] = ()
    iterates: bool = False
    unpacks_entries: bool = False
    calculates: bool = False


class Function(Struct, frozen=True, omit_defaults=True):
    name: str
    arguments: Signature
    errors: Signals
    result: Shape
    discuss: tuple[str, ...] | None = None  # None if it gave no list


class Caller(Struct, frozen=True, omit_defaults=True):
    name: str
    arguments: Call
    errors: Signals
    result: Use
    discuss: tuple[str, ...] | None = None


def _names_agree(defined: str, called: str) -> bool:
    return defined == called


def _arguments_agree(signature: Signature, call: Call) -> bool:
    if call.is_unpacked:
        return True
    bound = signature.positional[: len(call.positional)]
    names = {*signature.positional, *signature.keyword_only} - set(bound)
    if len(call.positional) > len(bound) and not signature.takes_more:
        return False
    if set(call.keywords) & set(bound) or (
        set(call.keywords) - names and not signature.takes_any_keyword
    ):
        return False
    if set(signature.required) - {*bound, *call.keywords}:
        return False
    # A variable that is named more like another parameter is in the wrong place.
    return all(
        _likeness(passed, own) >= max(_likeness(passed, other) for other in signature.positional)
        for passed, own in zip(call.positional, bound, strict=False)
    )


def _likeness(first: str, second: str) -> float:
    words, others = (
        set(re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))
        for name in (first, second)
    )
    return len(words & others) / max(1, len(words | others))


def _errors_agree(given: Signals, sought: Signals) -> bool:
    if given == Signals() or sought == Signals():
        return True
    is_falsy = "falsy" in sought.values and bool(_FALSY & set(given.values))
    return is_falsy or bool(
        {*given.exceptions} & {*sought.exceptions} or {*given.values} & {*sought.values}
    )


def _results_agree(shape: Shape, use: Use) -> bool:
    kind, fields = shape.kind, shape.fields
    if not kind:
        return True
    is_sequence = kind in ("tuple", "list")
    if use.unpacks is not None and not (is_sequence and shape.length in (None, use.unpacks)):
        return False
    if use.unpacks_entries and kind in ("dict", "text"):
        return False
    if use.keys and not (kind == "dict" and (fields is None or set(use.keys) <= set(fields))):
        return False
    if use.positions and not (is_sequence or kind == "text" or (kind == "dict" and fields is None)):
        return False
    if shape.length is not None and any(
        not -shape.length <= n < shape.length for n in use.positions
    ):
        return False
    if (use.iterates and kind in ("number", "bool", "object")) or (
        use.calculates and kind not in ("number", "bool")
    ):
        return False
    own = set(fields or ()) if kind != "dict" else set()
    return (kind == "object" and fields is None) or set(use.attributes) <= own | set(
        dir(_TYPES.get(kind, object))
    )


AGREE = dict(
    zip(POINTS, (_names_agree, _arguments_agree, _errors_agree, _results_agree), strict=True)
)


def with_bases(exception: str, own_classes: dict[str, list[str]]) -> set[str]:
    """`own_classes` has the bases of each class that the code defines."""
    found, waiting = {"Exception", "BaseException"}, [exception]
    while waiting:
        if (name := waiting.pop()) in found:
            continue
        found.add(name)
        waiting += own_classes.get(name, [])
        if isinstance(known := getattr(builtins, name, None), type):
            waiting += (base.__name__ for base in known.__mro__[:-1])
    return found
