"""What the author of a function assumed."""

import ast
from collections.abc import Callable

from pipeline.reading.code.assumptions import (
    ERROR_KEY,
    Function,
    Shape,
    Signals,
    Signature,
    with_bases,
)
from pipeline.reading.code.syntax import Definition, last_name, names_called, sentinel, within
from pipeline.reading.outcome import NO_FUNCTION, SEVERAL_FUNCTIONS, Outcome

_LONGEST_CHAIN = 4  # of names that are followed to what they were given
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


def read_function(tree: ast.Module) -> Function | Outcome:
    defined = [node for node in tree.body if isinstance(node, Definition)]
    public = [
        one for one in defined if not one.name.startswith(("_", "test")) and one.name != "main"
    ]
    helpers = {name for one in public for name in names_called(one) - {one.name}}
    entries = {one.name: one for one in public if one.name not in helpers}
    if len(entries) != 1:
        return SEVERAL_FUNCTIONS if entries else NO_FUNCTION
    (entry,) = entries.values()
    returned = [
        value
        for node in within(entry)
        if isinstance(node, ast.Return)
        for value in _branches(node.value)
    ]
    results = [value for value in returned if value is not None and not sentinel(value)]
    shape = _Shapes(tree, entry).of_all(results)
    # False is a predicate's answer, and no signal.
    values = {found for value in returned if (found := sentinel(value))} - {
        "False" * (shape.kind == "bool")
    }
    if isinstance(last := entry.body[-1], ast.For | ast.If) and not last.orelse:
        values.add("None")  # it can fall off its end
    if shape.kind == "dict" and ERROR_KEY in (shape.fields or ()):
        values.add(ERROR_KEY)
    inner = [node for node in ast.walk(entry) if isinstance(node, Definition)]
    used = [*inner, *(one for one in defined if one.name in names_called(entry))]
    values = values if results else set()
    # With no signal of its own, it passes on what Python raises.
    raised = _raised(tree, used, _raised_outright) or (
        set() if values else _raised(tree, used, _may_raise)
    )
    signals = Signals(tuple(sorted(raised)), tuple(sorted(values)))
    return Function(entry.name, _signature(entry.args), signals, shape)


def _branches(value: ast.expr | None) -> list[ast.expr | None]:
    return [value.body, value.orelse] if isinstance(value, ast.IfExp) else [value]


def _signature(arguments: ast.arguments) -> Signature:
    positional = [one.arg for one in (*arguments.posonlyargs, *arguments.args)]
    keyword_only = [one.arg for one in arguments.kwonlyargs]
    required = positional[: len(positional) - len(arguments.defaults)]
    required += (
        name
        for name, default in zip(keyword_only, arguments.kw_defaults, strict=True)
        if not default
    )
    more = (arguments.vararg is not None, arguments.kwarg is not None)
    return Signature(tuple(positional), tuple(keyword_only), tuple(required), *more)


def _raised(
    tree: ast.Module, functions: list[Definition], by: Callable[[ast.AST], str]
) -> set[str]:
    """Less those that the same function catches."""
    classes = {
        n.name: list(map(last_name, n.bases)) for n in tree.body if isinstance(n, ast.ClassDef)
    }
    raised: set[str] = set()
    for function in functions:
        caught: dict[ast.AST, set[str]] = {}
        for block in (node for node in within(function) if isinstance(node, ast.Try)):
            names = {name for handler in block.handlers for name in handled_by(handler)}
            for node in (node for statement in block.body for node in ast.walk(statement)):
                caught[node] = caught.get(node, set()) | names
        for node in within(function):
            name = by(node)
            if name[:1].isupper() and not (bases := with_bases(name, classes)) & caught.get(
                node, set()
            ):
                raised |= bases
    return raised


def _raised_outright(node: ast.AST) -> str:
    if isinstance(node, ast.Raise):
        return last_name(node.exc)
    return "AssertionError" if isinstance(node, ast.Assert) else ""


def _may_raise(node: ast.AST) -> str:
    match node:
        case ast.Call() if last_name(node) in (
            "int",
            "float",
            "strptime",
            "index",
            "min",
            "max",
            "map",
        ):
            return "ValueError"
        case ast.BinOp(_, ast.Div() | ast.FloorDiv() | ast.Mod(), ast.Name()):
            return "ZeroDivisionError"
        case ast.Call(ast.Name("divmod"), [_, ast.Name()]):
            return "ZeroDivisionError"
    return ""


def handled_by(handler: ast.ExceptHandler) -> list[str]:
    kinds = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
    return [last_name(kind) or "BaseException" for kind in kinds]


class _Shapes:
    def __init__(self, tree: ast.Module, function: Definition) -> None:
        self._function = function
        self._classes = {node.name: node for node in tree.body if isinstance(node, ast.ClassDef)}
        self._given: dict[str, list[ast.expr]] = {}
        self._grown: set[str] = set()  # so what a name was first given does not tell all its parts
        for node in within(function):
            match node:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(
                    ast.Name(name), _, ast.expr() as value
                ):
                    self._given.setdefault(name, []).append(value)
                case ast.Subscript(ast.Name(name), _, ast.Store()) | ast.Attribute(ast.Name(name)):
                    self._grown.add(name)

    def of_all(self, results: list[ast.expr]) -> Shape:
        found = self._agreed([self._of(value, 0) for value in results])
        return found if found.kind else self._annotated(self._function.returns)

    def _agreed(self, shapes: list[Shape]) -> Shape:
        known = {shape for shape in shapes if shape.kind}
        kinds = {shape.kind for shape in known}
        if kinds == {"dict"} and all(shape.fields for shape in known):
            return Shape(
                "dict", None, tuple(sorted({key for one in known for key in one.fields or ()}))
            )
        return known.pop() if len(known) == 1 else Shape(kinds.pop() if len(kinds) == 1 else "")

    def _of(self, value: ast.expr, depth: int) -> Shape:
        match value:
            case ast.Tuple(parts) | ast.List(parts):
                is_fixed = parts and not any(isinstance(part, ast.Starred) for part in parts)
                return Shape(type(value).__name__.lower(), len(parts) if is_fixed else None)
            case ast.Dict(keys):
                names = [
                    k.value
                    for k in keys
                    if isinstance(k, ast.Constant) and isinstance(k.value, str)
                ]
                return Shape(
                    "dict", None, tuple(sorted(names)) if keys and len(names) == len(keys) else None
                )
            case ast.ListComp() | ast.DictComp() | ast.SetComp() | ast.Set():
                return Shape(type(value).__name__.lower().removesuffix("comp"))
            case ast.JoinedStr() | ast.Constant(str()):
                return Shape("text")
            case ast.Compare() | ast.UnaryOp(ast.Not()) | ast.Constant(bool()):
                return Shape("bool")
            case (
                ast.Constant(int() | float()) | ast.BinOp(op=ast.Div() | ast.FloorDiv() | ast.Pow())
            ):
                return Shape("number")
            case ast.Call() if last_name(value) in self._classes:
                return self._instance(self._classes[last_name(value)])
            case ast.Call():
                return Shape(_KINDS.get(last_name(value), ""))
            case ast.Name(name) if depth < _LONGEST_CHAIN:
                shape = self._agreed(
                    [self._of(given, depth + 1) for given in self._given.get(name, [])[:8]]
                )
                return (
                    Shape(shape.kind) if name in self._grown and shape.kind != "object" else shape
                )
        return Shape()

    def _instance(self, definition: ast.ClassDef) -> Shape:
        declared = [
            last_name(node.target) for node in definition.body if isinstance(node, ast.AnnAssign)
        ]
        methods = [node.name for node in definition.body if isinstance(node, Definition)]
        own = [
            n.attr
            for n in ast.walk(definition)
            if isinstance(n, ast.Attribute) and last_name(n.value) == "self"
        ]
        bases = set(map(last_name, definition.bases))
        fields = tuple(sorted({*declared, *methods, *own}))
        if "NamedTuple" in bases:
            return Shape("tuple", len(declared), fields)
        return (
            Shape("dict", None, fields)
            if "TypedDict" in bases
            else Shape("object", None, None if bases else fields)
        )

    def _annotated(self, annotation: ast.expr | None) -> Shape:
        match annotation:
            case ast.BinOp(kind, ast.BitOr(), ast.Constant(None)):
                annotation = kind
            case ast.Subscript(outer, kind) if last_name(outer) == "Optional":
                annotation = kind
        return Shape(_KINDS.get(last_name(annotation), ""))
