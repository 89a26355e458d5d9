"""Finding what the author of some calling code assumed about a function that they could not see."""

import ast
import builtins
import sys
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from pipeline.reading.code.assumptions import (
    ERROR_KEY,
    CallArguments,
    CallerAssumptions,
    ErrorSignals,
    ResultUse,
)
from pipeline.reading.code.functions import handled_by
from pipeline.reading.code.syntax import (
    Definition,
    last_name,
    names_called,
    parents_in,
    sentinel,
    walk_scope,
)
from pipeline.reading.result import NO_CALL, SEVERAL_FUNCTIONS, ReadResult

# These show that a value is used as a number. `+`, `*` and `%` also work on strings.
_ARITHMETIC = ast.Sub | ast.Div | ast.FloorDiv | ast.Pow
_CATCHES_TYPE_ERROR = {"TypeError", "Exception", "BaseException"}
_ITERATING_FUNCTIONS = ("len", "sorted", "enumerate", "zip", "list", "join", "sum")

Parents = dict[ast.AST, ast.AST]


def read_caller(tree: ast.Module) -> CallerAssumptions | ReadResult:
    """Describe how the code uses the other author's function, or return why that cannot be told."""
    calls = _calls_of_missing_function(tree)
    if len({last_name(call) for call in calls}) != 1:
        return SEVERAL_FUNCTIONS if calls else NO_CALL
    first_call = min(calls, key=lambda call: (call.lineno, call.col_offset))
    parents = parents_in(tree)
    result_nodes = list(_result_nodes(first_call, parents))
    use = _result_use(result_nodes, parents)
    error_values = _error_values_tested(result_nodes, parents)
    if ERROR_KEY in use.keys:  # reading `result["error"]` checks for an error
        error_values.add(ERROR_KEY)
        use = replace(use, keys=tuple(key for key in use.keys if key != ERROR_KEY))
    for result in result_nodes:
        # Indexing or unpacking None raises TypeError, so catching that allows for None too.
        catches_type_error = _exceptions_caught_around(result, parents) & _CATCHES_TYPE_ERROR
        # An empty `ResultUse()` means that nothing is done with the result here.
        if catches_type_error and _result_use([result], parents) != ResultUse():
            error_values.add("None")
        parent = parents[result]
        if isinstance(parent, ast.Call) and last_name(parent) == "isinstance":
            use = ResultUse()  # code that tests the result's type allows for several shapes
    exceptions = _exceptions_caught_around(first_call, parents)
    signals = ErrorSignals(tuple(sorted(exceptions)), tuple(sorted(error_values)))
    return CallerAssumptions(last_name(first_call), _call_arguments(first_call), signals, use)


def _calls_of_missing_function(tree: ast.Module) -> list[ast.Call]:
    """Return the calls that seem to be of the function which the other author is writing.

    The best sign is a name imported from outside the standard library. Next is a name that the code
    never defines. Failing both, the code may have defined a stub in the function's place.
    """
    nodes = list(ast.walk(tree))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    known_names, imported_names = _classify_names(nodes)
    imported_calls = []
    undefined_calls = []
    for call in calls:
        # A name that begins with a capital is taken to be a class.
        match call.func:
            case ast.Name(name) if name not in known_names and not name[0].isupper():
                if name in imported_names:
                    imported_calls.append(call)
                else:
                    undefined_calls.append(call)
            case ast.Attribute(ast.Name(module), name) if not name[0].isupper():
                if module in imported_names:
                    imported_calls.append(call)
    return imported_calls or undefined_calls or _calls_of_stubs(nodes, calls)


def _classify_names(nodes: list[ast.AST]) -> tuple[set[str], set[str]]:
    """Return the names that the code defines or gets from Python, and those from other modules."""
    known = set(dir(builtins))
    imported: set[str] = set()
    for node in nodes:
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                known.add(name)
            case ast.Name(name, ast.Store()) | ast.arg(name):
                known.add(name)
            case ast.Import() | ast.ImportFrom():
                for alias in node.names:
                    module = getattr(node, "module", None) or alias.name
                    bound_name = alias.asname or alias.name.partition(".")[0]
                    if module.partition(".")[0] in sys.stdlib_module_names:
                        known.add(bound_name)
                    else:
                        imported.add(bound_name)
    return known, imported


def _calls_of_stubs(nodes: list[ast.AST], calls: list[ast.Call]) -> list[ast.Call]:
    """Return the calls of functions that the code defines, and that call none of its others."""
    defined = {node.name: node for node in nodes if isinstance(node, Definition)}
    stubs = set()
    for name, function in defined.items():
        other_functions = defined.keys() - {name}
        if name != "main" and not names_called(function) & other_functions:
            stubs.add(name)
    return [call for call in calls if isinstance(call.func, ast.Name) and call.func.id in stubs]


def _call_arguments(call: ast.Call) -> CallArguments:
    positional = tuple(node.id if isinstance(node, ast.Name) else "" for node in call.args)
    keywords = tuple(sorted(keyword.arg for keyword in call.keywords if keyword.arg))
    has_star = any(isinstance(node, ast.Starred) for node in call.args)
    has_double_star = len(keywords) < len(call.keywords)
    return CallArguments(positional, keywords, is_unpacked=has_star or has_double_star)


def _scope_of(node: ast.AST, parents: Parents) -> ast.AST:
    """Return the function that the node is in, or else the module."""
    scope, _ = list(_ancestors(node, parents))[-1]
    return scope


def _ancestors(node: ast.AST, parents: Parents) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Yield each node around this one, up to its function, with the child that leads down to it."""
    while node in parents and not isinstance(node, Definition):
        yield parents[node], node
        node = parents[node]


def _result_nodes(call: ast.Call, parents: Parents) -> Iterator[ast.AST]:
    """Yield the nodes that stand for the call's result: the call, and later uses of its variable."""
    yield call
    match parents[call]:
        case (
            ast.Assign([ast.Name(name)])
            | ast.AnnAssign(ast.Name(name))
            | ast.NamedExpr(ast.Name(name))
        ):
            yield parents[call]  # `(result := call())` is itself a use of the result
            scope = _scope_of(call, parents)
            for node in walk_scope(scope):
                if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                    is_later = node.lineno >= call.lineno
                    if node.id == name and is_later:
                        yield node


def _exceptions_caught_around(node: ast.AST, parents: Parents) -> set[str]:
    """Return the names of the exceptions that the `try` blocks around the node catch."""
    names: set[str] = set()
    for ancestor, child in _ancestors(node, parents):
        if isinstance(ancestor, ast.Try) and child in ancestor.body:
            for handler in ancestor.handlers:
                names.update(handled_by(handler))
    return names


def _error_values_tested(result_nodes: list[ast.AST], parents: Parents) -> set[str]:
    """Return the values, such as None, that the code checks the result for.

    The first of `result_nodes` is the call. A test of the result's truth gives "falsy".
    """
    values = set()
    for result in result_nodes:
        match parents[result]:
            # `sentinel` gives the text of a value such as None, -1 or [], and otherwise None.
            case ast.Compare(_, [ast.Is() | ast.IsNot() | ast.Eq() | ast.NotEq()], [other]) if (
                sentinel(other)
            ):
                values.add(str(sentinel(other)))
            case ast.Compare(_, [ast.Lt() | ast.GtE()], [ast.Constant(0)]):
                values.add("-1")  # `result < 0` tests for the error value -1
            case ast.Compare(ast.Constant(key), [ast.In() | ast.NotIn()]) if key == ERROR_KEY:
                values.add(ERROR_KEY)
            case ast.UnaryOp(ast.Not()) | ast.BoolOp():
                values.add("falsy")
            case ast.If(test) | ast.IfExp(test) | ast.While(test) if test is result:
                values.add("falsy")
    return values | _unpacked_values_tested(result_nodes[0], parents)


def _unpacked_values_tested(call: ast.AST, parents: Parents) -> set[str]:
    """Return the values that an unpacked result is checked for.

    `low, high = bounds(...)` and then `if low is None` gives "all None".
    """
    match parents[call]:
        case ast.Assign([ast.Tuple(parts)]):
            names = set(map(last_name, parts))
            scope = _scope_of(call, parents)
            tests = (node for node in walk_scope(scope) if isinstance(node, ast.Compare))
            values = (
                sentinel(test.comparators[0]) for test in tests if last_name(test.left) in names
            )
            return {f"all {value}" for value in values if value}
    return set()


def _result_use(result_nodes: list[ast.AST], parents: Parents) -> ResultUse:
    """Return what the code does with the result, at all the nodes that stand for it."""
    use = ResultUse()
    for result in result_nodes:
        match parent := parents[result]:
            case ast.Assign([ast.Tuple(parts) | ast.List(parts)]):
                has_star = any(isinstance(part, ast.Starred) for part in parts)
                use = replace(use, iterates=True, unpacks=None if has_star else len(parts))
            case ast.Subscript(value, ast.Constant(str() as key)) if value is result:
                use = replace(use, keys=_add_sorted(use.keys, key))
            case ast.Subscript(value, ast.Constant(int() as position)) if value is result:
                use = replace(use, positions=_add_sorted(use.positions, position))
            case ast.Attribute(_, name):
                use = replace(use, attributes=_add_sorted(use.attributes, name))
                match parents[parent]:
                    case ast.Call(_, [ast.Constant(str() as key), *_]) if name == "get":
                        use = replace(use, keys=_add_sorted(use.keys, key))
            case ast.For(entry, source) | ast.comprehension(entry, source) if source is result:
                use = replace(use, iterates=True, unpacks_entries=isinstance(entry, ast.Tuple))
            case ast.Call() if last_name(parent) in _ITERATING_FUNCTIONS:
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


def _add_sorted(values: tuple[Any, ...], value: object) -> tuple[Any, ...]:
    return tuple(sorted({*values, value}))
