"""What the author of the calling code assumed."""

import ast
import builtins
import sys
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from pipeline.reading.code.assumptions import ERROR_KEY, Call, Caller, Signals, Use
from pipeline.reading.code.functions import handled_by
from pipeline.reading.code.syntax import (
    Definition,
    last_name,
    names_called,
    parents_in,
    sentinel,
    within,
)
from pipeline.reading.outcome import NO_CALL, SEVERAL_FUNCTIONS, Outcome

_ARITHMETIC = ast.Sub | ast.Div | ast.FloorDiv | ast.Pow
_CATCH_NONE = {"TypeError", "Exception", "BaseException"}
_ITERATING = ("len", "sorted", "enumerate", "zip", "list", "join", "sum")

Parents = dict[ast.AST, ast.AST]


def read_caller(tree: ast.Module) -> Caller | Outcome:
    calls = _calls_of_the_function(tree)
    if len({last_name(call) for call in calls}) != 1:
        return SEVERAL_FUNCTIONS if calls else NO_CALL
    call = min(calls, key=lambda one: (one.lineno, one.col_offset))
    parents = parents_in(tree)
    results = list(_results(call, parents))
    use, values = _use(results, parents), _tested(results, parents)
    if ERROR_KEY in use.keys:
        values.add(ERROR_KEY)
        use = replace(use, keys=tuple(key for key in use.keys if key != ERROR_KEY))
    # Taking None apart raises, so that is caught too.
    if any(
        _caught(one, parents) & _CATCH_NONE and _use([one], parents) != Use() for one in results
    ):
        values.add("None")
    if any(
        isinstance(parents[one], ast.Call) and last_name(parents[one]) == "isinstance"
        for one in results
    ):
        use = Use()  # it allows for several shapes
    signals = Signals(tuple(sorted(_caught(call, parents))), tuple(sorted(values)))
    return Caller(last_name(call), _arguments(call), signals, use)


def _calls_of_the_function(tree: ast.Module) -> list[ast.Call]:
    """Of what the code neither defines nor gets from Python. Failing that, of its own stand-in."""
    nodes = list(ast.walk(tree))
    defined = {node.name: node for node in nodes if isinstance(node, Definition)}
    known = {*dir(builtins), *defined}
    known |= {
        node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
    }
    known |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    theirs: set[str] = set()  # modules, and what is imported from them
    for node in (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)):
        for alias in node.names:
            module = getattr(node, "module", None) or alias.name
            is_pythons = module.partition(".")[0] in sys.stdlib_module_names
            (known if is_pythons else theirs).add(alias.asname or alias.name.partition(".")[0])

    def is_theirs(call: ast.Call) -> bool:
        match call.func:
            case ast.Name(name):
                return name not in known and not name[0].isupper()
            case ast.Attribute(ast.Name(module), name):
                return module in theirs and not name[0].isupper()
        return False

    calls = [node for node in nodes if isinstance(node, ast.Call)]
    leaves = {
        name for name, own in defined.items() if not names_called(own) & (defined.keys() - {name})
    }
    stand_ins = [
        c for c in calls if isinstance(c.func, ast.Name) and c.func.id in leaves - {"main"}
    ]
    unknown = list(filter(is_theirs, calls))
    imported = [
        call for call in unknown if not isinstance(call.func, ast.Name) or call.func.id in theirs
    ]
    return imported or unknown or stand_ins


def _arguments(call: ast.Call) -> Call:
    positional = tuple(one.id if isinstance(one, ast.Name) else "" for one in call.args)
    keywords = tuple(sorted(one.arg for one in call.keywords if one.arg))
    is_unpacked = len(keywords) < len(call.keywords) or any(
        isinstance(one, ast.Starred) for one in call.args
    )
    return Call(positional, keywords, is_unpacked)


def _above(node: ast.AST, parents: Parents) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Each node around it, up to its function, with the child that leads there."""
    while node in parents and not isinstance(node, Definition):
        yield parents[node], node
        node = parents[node]


def _results(call: ast.Call, parents: Parents) -> Iterator[ast.AST]:
    """The call, and each later use of a name that is given its result."""
    yield call
    match parents[call]:
        case (
            ast.Assign([ast.Name(name)])
            | ast.AnnAssign(ast.Name(name))
            | ast.NamedExpr(ast.Name(name))
        ):
            yield parents[call]
            scope = [outer for outer, _ in _above(call, parents)][-1]
            uses = (
                node for node in within(scope) if isinstance(node, ast.Name) and node.id == name
            )
            yield from (
                use for use in uses if isinstance(use.ctx, ast.Load) and use.lineno >= call.lineno
            )


def _caught(call: ast.AST, parents: Parents) -> set[str]:
    around = (
        outer
        for outer, inner in _above(call, parents)
        if isinstance(outer, ast.Try) and inner in outer.body
    )
    return {name for block in around for handler in block.handlers for name in handled_by(handler)}


def _tested(results: list[ast.AST], parents: Parents) -> set[str]:
    values = set()
    for result in results:
        match parents[result]:
            case ast.Compare(_, [ast.Is() | ast.IsNot() | ast.Eq() | ast.NotEq()], [other]) if (
                sentinel(other)
            ):
                values.add(str(sentinel(other)))
            case ast.Compare(_, [ast.Lt() | ast.GtE()], [ast.Constant(0)]):
                values.add("-1")
            case ast.Compare(ast.Constant(key), [ast.In() | ast.NotIn()]) if key == ERROR_KEY:
                values.add(ERROR_KEY)
            case ast.UnaryOp(ast.Not()) | ast.BoolOp():
                values.add("falsy")
            case ast.If(test) | ast.IfExp(test) | ast.While(test) if test is result:
                values.add("falsy")
    return values | _tested_parts(results[0], parents)


def _tested_parts(call: ast.AST, parents: Parents) -> set[str]:
    """As in `low, high = bounds(...)` and then `if low is None`."""
    match parents[call]:
        case ast.Assign([ast.Tuple(parts)]):
            names = set(map(last_name, parts))
            scope = [outer for outer, _ in _above(call, parents)][-1]
            tests = (node for node in within(scope) if isinstance(node, ast.Compare))
            found = (
                sentinel(test.comparators[0]) for test in tests if last_name(test.left) in names
            )
            return {f"all {value}" for value in found if value}
    return set()


def _use(results: list[ast.AST], parents: Parents) -> Use:
    use = Use()
    for result in results:
        match parent := parents[result]:
            case ast.Assign([ast.Tuple(parts) | ast.List(parts)]):
                is_open = any(isinstance(part, ast.Starred) for part in parts)
                use = replace(use, iterates=True, unpacks=None if is_open else len(parts))
            case ast.Subscript(value, ast.Constant(str() as key)) if value is result:
                use = replace(use, keys=_with(use.keys, key))
            case ast.Subscript(value, ast.Constant(int() as position)) if value is result:
                use = replace(use, positions=_with(use.positions, position))
            case ast.Attribute(_, name):
                use = replace(use, attributes=_with(use.attributes, name))
                match parents[parent]:
                    case ast.Call(_, [ast.Constant(str() as key), *_]) if name == "get":
                        use = replace(use, keys=_with(use.keys, key))
            case ast.For(entry, source) | ast.comprehension(entry, source) if source is result:
                use = replace(use, iterates=True, unpacks_entries=isinstance(entry, ast.Tuple))
            case ast.Call() if last_name(parent) in _ITERATING:
                use = replace(use, iterates=True)
            case ast.Call() if last_name(parent) in ("round", "abs"):
                use = replace(use, calculates=True)
            case ast.BinOp(_, operation) if isinstance(operation, _ARITHMETIC):
                use = replace(use, calculates=True)
            case ast.Compare(
                _, [ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()], [ast.Constant(int() | float())]
            ):
                use = replace(use, calculates=True)
    return use


def _with(values: tuple[Any, ...], value: object) -> tuple[Any, ...]:
    return tuple(sorted({*values, value}))
