"""Finding what the author of a function assumed: its name, parameters, errors and result."""

import ast
from collections import defaultdict
from collections.abc import Callable

from pipeline.reading.code.assumptions import (
    ERROR_KEY,
    ErrorSignals,
    FunctionAssumptions,
    ResultShape,
    Signature,
    with_bases,
)
from pipeline.reading.code.syntax import Definition, last_name, names_called, sentinel, walk_scope
from pipeline.reading.result import NO_FUNCTION, SEVERAL_FUNCTIONS, ReadResult

_LONGEST_CHAIN = 4  # how many variables are followed back to the values assigned to them
_MOST_ASSIGNMENTS = 8  # how many of one variable's assignments are looked at
# Calls of these may raise ValueError on bad input.
_RAISE_VALUE_ERROR = ("int", "float", "strptime", "index", "min", "max", "map")
# For each kind of value, the types and the well-known functions that give it.
_KINDS_BY_NAME = {
    "number": "int float len sum round abs total_seconds count index floor ceil sqrt mean median",
    "text": "str join strip lower upper format replace strftime isoformat",
    "list": "list List sorted split splitlines findall most_common",
    "dict": "dict Dict defaultdict Counter",
    "tuple": "tuple Tuple divmod",
    "set": "set Set",
    "bool": "bool any all isinstance",
}
_KINDS = {name: kind for kind, names in _KINDS_BY_NAME.items() for name in names.split()}


def read_function(tree: ast.Module) -> FunctionAssumptions | ReadResult:
    """Describe the module's one public function, or return a `ReadResult` that says why not."""
    defined = [node for node in tree.body if isinstance(node, Definition)]
    entry_points = _entry_points(defined)
    if len(entry_points) != 1:
        return SEVERAL_FUNCTIONS if entry_points else NO_FUNCTION
    (function,) = entry_points
    returned = _returned_values(function)
    results = [value for value in returned if value is not None and not sentinel(value)]
    shape = _ShapeFinder(tree, function).shape_of_results(results)
    # A sentinel is a value such as None, -1 or [] that may stand for a failure. A function that
    # returns nothing else is not signalling errors with them.
    error_values = _error_values(function, returned, shape) if results else set()

    # `ast.walk` starts with the function itself, so `nested` includes it.
    nested = [node for node in ast.walk(function) if isinstance(node, Definition)]
    helpers = [node for node in defined if node.name in names_called(function)]
    exceptions = _uncaught_exceptions(tree, nested + helpers, _explicit_exception)
    if not exceptions and not error_values:
        # A function with no error signal of its own passes on what Python raises.
        exceptions = _uncaught_exceptions(tree, nested + helpers, _implicit_exception)
    signals = ErrorSignals(tuple(sorted(exceptions)), tuple(sorted(error_values)))
    return FunctionAssumptions(function.name, _signature(function.args), signals, shape)


def _entry_points(functions: list[Definition]) -> list[Definition]:
    """Return the public functions that no other public function calls.

    Tests and `main` are left out. A function that is defined twice counts once, as its last version.
    """
    public = [
        function
        for function in functions
        if not function.name.startswith(("_", "test")) and function.name != "main"
    ]
    called: set[str] = set()
    for function in public:
        called |= names_called(function) - {function.name}
    by_name = {function.name: function for function in public if function.name not in called}
    return list(by_name.values())


def _returned_values(function: Definition) -> list[ast.expr | None]:
    """Return each expression that the function returns. A bare `return` gives None."""
    values: list[ast.expr | None] = []
    for node in walk_scope(function):
        match node:
            case ast.Return(ast.IfExp(body=if_true, orelse=if_false)):
                values += [if_true, if_false]
            case ast.Return(value):
                values.append(value)
    return values


def _error_values(
    function: Definition, returned: list[ast.expr | None], shape: ResultShape
) -> set[str]:
    """Return the text of each value, such as None, by which the function may signal an error."""
    values = {text for text in map(sentinel, returned) if text}
    if shape.kind == "bool":
        values.discard("False")  # here False is an ordinary result
    last_statement = function.body[-1]
    if isinstance(last_statement, ast.For | ast.If) and not last_statement.orelse:
        values.add("None")  # the function can end with no `return`
    if shape.kind == "dict" and ERROR_KEY in (shape.fields or ()):
        values.add(ERROR_KEY)
    return values


def _signature(arguments: ast.arguments) -> Signature:
    positional = [parameter.arg for parameter in (*arguments.posonlyargs, *arguments.args)]
    keyword_only = [parameter.arg for parameter in arguments.kwonlyargs]
    required = positional[: len(positional) - len(arguments.defaults)]
    for name, default in zip(keyword_only, arguments.kw_defaults, strict=True):
        if default is None:
            required.append(name)
    return Signature(
        positional=tuple(positional),
        keyword_only=tuple(keyword_only),
        required=tuple(required),
        takes_more=arguments.vararg is not None,
        takes_any_keyword=arguments.kwarg is not None,
    )


def _uncaught_exceptions(
    tree: ast.Module, functions: list[Definition], exception_at: Callable[[ast.AST], str]
) -> set[str]:
    """Return the exceptions, with their base classes, that these functions raise and do not catch.

    `exception_at` gives the name of what a node raises, or "".
    """
    classes = [node for node in tree.body if isinstance(node, ast.ClassDef)]
    class_bases = {node.name: list(map(last_name, node.bases)) for node in classes}
    uncaught: set[str] = set()
    for function in functions:
        caught_at = _caught_at_each_node(function)
        for node in walk_scope(function):
            name = exception_at(node)
            if not name[:1].isupper():  # nothing, or a variable, as in `raise error`
                continue
            names = with_bases(name, class_bases)
            if not names & caught_at[node]:
                uncaught |= names
    return uncaught


def _caught_at_each_node(function: Definition) -> defaultdict[ast.AST, set[str]]:
    """Return, for each node of a function, the exceptions that the `try` blocks around it catch."""
    caught_at: defaultdict[ast.AST, set[str]] = defaultdict(set)
    for block in walk_scope(function):
        if not isinstance(block, ast.Try):
            continue
        names = {name for handler in block.handlers for name in handled_by(handler)}
        for statement in block.body:
            for node in ast.walk(statement):
                caught_at[node] |= names
    return caught_at


def _explicit_exception(node: ast.AST) -> str:
    """Return the name of what a `raise` or an `assert` raises, or "" for any other node."""
    if isinstance(node, ast.Raise):
        return last_name(node.exc)
    return "AssertionError" if isinstance(node, ast.Assert) else ""


def _implicit_exception(node: ast.AST) -> str:
    """Return the name of what Python may raise at this node on bad input, or ""."""
    match node:
        case ast.Call() if last_name(node) in _RAISE_VALUE_ERROR:
            return "ValueError"
        case ast.BinOp(_, ast.Div() | ast.FloorDiv() | ast.Mod(), ast.Name()):
            return "ZeroDivisionError"
        case ast.Call(ast.Name("divmod"), [_, ast.Name()]):
            return "ZeroDivisionError"
    return ""


def handled_by(handler: ast.ExceptHandler) -> list[str]:
    """Return the names of the exceptions that an `except` clause catches."""
    kinds = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
    return [last_name(kind) or "BaseException" for kind in kinds]


class _ShapeFinder:
    """Infers the type of what a function returns, from its expressions and its annotation."""

    def __init__(self, tree: ast.Module, function: Definition) -> None:
        self._function = function
        self._classes = {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}
        self._assigned: dict[str, list[ast.expr]] = {}
        # Variables that may be changed in place, so the assigned value's length or keys may not last.
        self._mutated: set[str] = set()
        for node in walk_scope(function):
            match node:
                case ast.Assign([ast.Name(name)], value):
                    self._assigned.setdefault(name, []).append(value)
                case ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                    self._assigned.setdefault(name, []).append(value)
                case ast.Subscript(ast.Name(name), _, ast.Store()) | ast.Attribute(ast.Name(name)):
                    self._mutated.add(name)

    def shape_of_results(self, results: list[ast.expr]) -> ResultShape:
        """Return the shape that these expressions share, or else the one that is annotated."""
        shape = _common_shape([self._shape_of(value, depth=0) for value in results])
        return shape if shape.kind else _annotated_shape(self._function.returns)

    def _shape_of(self, value: ast.expr, depth: int) -> ResultShape:
        """Return an expression's shape, whose `kind` is "" if it cannot be told.

        `depth` counts the variables that were followed to reach the expression.
        """
        match value:
            case ast.Tuple(parts) | ast.List(parts):
                is_fixed = parts and not any(isinstance(part, ast.Starred) for part in parts)
                kind = "tuple" if isinstance(value, ast.Tuple) else "list"
                return ResultShape(kind, length=len(parts) if is_fixed else None)
            case ast.Dict(keys):
                return ResultShape("dict", fields=_literal_keys(keys))
            case ast.ListComp():
                return ResultShape("list")
            case ast.DictComp():
                return ResultShape("dict")
            case ast.SetComp() | ast.Set():
                return ResultShape("set")
            case ast.JoinedStr() | ast.Constant(str()):
                return ResultShape("text")
            case ast.Compare() | ast.UnaryOp(ast.Not()) | ast.Constant(bool()):
                return ResultShape("bool")
            case (
                ast.Constant(int() | float()) | ast.BinOp(op=ast.Div() | ast.FloorDiv() | ast.Pow())
            ):
                return ResultShape("number")
            case ast.Call() if last_name(value) in self._classes:
                return _instance_shape(self._classes[last_name(value)])
            case ast.Call():
                return ResultShape(_KINDS.get(last_name(value), ""))
            case ast.Name(name) if depth < _LONGEST_CHAIN:
                assigned = self._assigned.get(name, [])[:_MOST_ASSIGNMENTS]
                shape = _common_shape([self._shape_of(source, depth + 1) for source in assigned])
                if name in self._mutated and shape.kind != "object":
                    return ResultShape(shape.kind)
                return shape
        return ResultShape()


def _literal_keys(keys: list[ast.expr | None]) -> tuple[str, ...] | None:
    """Return a dict literal's keys, sorted, or None if it is empty or any key is not a string."""
    names = []
    for key in keys:
        if not (isinstance(key, ast.Constant) and isinstance(key.value, str)):
            return None
        names.append(key.value)
    return tuple(sorted(names)) or None


def _common_shape(shapes: list[ResultShape]) -> ResultShape:
    """Return as much as all the known shapes have in common. Dicts pool their keys."""
    known = {shape for shape in shapes if shape.kind}
    kinds = {shape.kind for shape in known}
    if kinds == {"dict"} and all(shape.fields for shape in known):
        keys = {key for shape in known for key in shape.fields or ()}
        return ResultShape("dict", fields=tuple(sorted(keys)))
    if len(known) == 1:
        return known.pop()
    return ResultShape(kinds.pop() if len(kinds) == 1 else "")


def _instance_shape(definition: ast.ClassDef) -> ResultShape:
    """Return the shape of an instance of a class that the code defines."""
    declared = [
        last_name(node.target) for node in definition.body if isinstance(node, ast.AnnAssign)
    ]
    methods = [node.name for node in definition.body if isinstance(node, Definition)]
    used_on_self = [
        node.attr
        for node in ast.walk(definition)
        if isinstance(node, ast.Attribute) and last_name(node.value) == "self"
    ]
    fields = tuple(sorted({*declared, *methods, *used_on_self}))
    bases = set(map(last_name, definition.bases))
    if "NamedTuple" in bases:
        return ResultShape("tuple", len(declared), fields)
    if "TypedDict" in bases:
        return ResultShape("dict", fields=fields)
    if bases:  # it may inherit any attribute
        return ResultShape("object")
    return ResultShape("object", fields=fields)


def _annotated_shape(annotation: ast.expr | None) -> ResultShape:
    """Return the shape that a return annotation names, ignoring `| None` and `Optional`."""
    match annotation:
        case ast.BinOp(kind, ast.BitOr(), ast.Constant(None)):
            annotation = kind
        case ast.Subscript(outer, kind) if last_name(outer) == "Optional":
            annotation = kind
    return ResultShape(_KINDS.get(last_name(annotation), ""))
