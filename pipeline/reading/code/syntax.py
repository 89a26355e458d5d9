"""Small questions about a syntax tree."""

import ast
from collections.abc import Iterator

Definition = ast.FunctionDef | ast.AsyncFunctionDef
_SENTINELS = {None: "None", False: "False", "": "''"}


def within(node: ast.AST) -> Iterator[ast.AST]:
    """All below it, but not inside the functions and classes that it defines."""
    waiting = list(ast.iter_child_nodes(node))
    while waiting:
        yield (child := waiting.pop())
        if not isinstance(child, Definition | ast.ClassDef | ast.Lambda):
            waiting += ast.iter_child_nodes(child)


def parents_in(tree: ast.AST) -> dict[ast.AST, ast.AST]:
    return {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}


def last_name(node: ast.AST | None) -> str:
    """`c` of `a.b.c`, of `c(...)` and of `c[...]`."""
    while isinstance(node, ast.Call | ast.Subscript):
        node = node.func if isinstance(node, ast.Call) else node.value
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def sentinel(node: ast.AST | None) -> str | None:
    """If it is a value of the kind that stands for a failure."""
    match node:
        case None:
            return "None"
        case ast.Constant(value) if value is None or value is False or value == "":
            return _SENTINELS[value]
        case ast.UnaryOp(ast.USub(), ast.Constant(1)):
            return "-1"
        case ast.List([]) | ast.Dict([], []) | ast.Tuple([]):
            return ast.unparse(node)
        case ast.Tuple(parts) if not any(isinstance(part, ast.Tuple) for part in parts):
            first, *others = map(sentinel, parts)
            return f"all {first}" if first and set(others) <= {first} else None
    return None


def names_called(node: ast.AST) -> set[str]:
    calls = (call.func for call in ast.walk(node) if isinstance(call, ast.Call))
    return {called.id for called in calls if isinstance(called, ast.Name)}
