"""Helpers for inspecting a Python syntax tree."""

import ast
from collections.abc import Iterator

Definition = ast.FunctionDef | ast.AsyncFunctionDef
_SENTINELS = {None: "None", False: "False", "": "''"}


def walk_scope(node: ast.AST) -> Iterator[ast.AST]:
    """Yield every node below this one, without entering the functions and classes that it defines."""
    waiting = list(ast.iter_child_nodes(node))
    while waiting:
        child = waiting.pop()
        yield child
        if not isinstance(child, Definition | ast.ClassDef | ast.Lambda):
            waiting += ast.iter_child_nodes(child)


def parents_in(tree: ast.AST) -> dict[ast.AST, ast.AST]:
    """Return each node's parent."""
    return {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}


def last_name(node: ast.AST | None) -> str:
    """Return the `c` of `a.b.c`, of `c(...)` or of `c[...]`. For any other node, return ""."""
    while isinstance(node, ast.Call | ast.Subscript):
        node = node.func if isinstance(node, ast.Call) else node.value
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else ""


def sentinel(node: ast.AST | None) -> str | None:
    """If the expression is a value that may stand for a failure, such as None or -1, return its text.

    A tuple of one such value gives, for example, "all None". Anything else gives None.
    """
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
    """Return the plain names that are called anywhere below the node."""
    calls = (call.func for call in ast.walk(node) if isinstance(call, ast.Call))
    return {called.id for called in calls if isinstance(called, ast.Name)}
