"""The probabilities of given endings to some prompts, running each distinct beginning once."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from pipeline.backends.local.engine import Ending, Step
from pipeline.backends.local.prefix_tree import Root
from pipeline.backends.local.room import Room

_Node = tuple[int, tuple[Step, ...]]  # a prompt's number, and the tokens after it
_ROWS_AT_ONCE = 16


def ending_logs(root: Root, endings: Sequence[Sequence[Ending]], room: Room) -> list[list[float]]:
    """`endings` are by prompt."""
    steps: dict[_Node, set[Step]] = defaultdict(set)  # what is asked of each node
    for prompt, its_endings in enumerate(endings):
        for ending in its_endings:
            for length, step in enumerate(ending):
                steps[prompt, ending[:length]].add(step)
    logs: dict[tuple[_Node, Step], float] = {}
    _read(root.logits, [(prompt, ()) for prompt in range(len(endings))], steps, logs)
    inner = {(prompt, path[:-1]) for prompt, path in steps if path}
    tips = sorted(node for node in steps if node[1] and node not in inner)
    longest = max((len(path) for _, path in tips), default=1)
    at_once = room.rows_at(root.rows.prompt_tokens_per_row + longest)
    for start in range(0, len(tips), at_once):
        _follow(root, tips[start : start + at_once], steps, logs)
    return [
        [sum(logs[(prompt, one[:n]), step] for n, step in enumerate(one)) for one in its_endings]
        for prompt, its_endings in enumerate(endings)
    ]


def _follow(
    root: Root,
    tips: list[_Node],
    steps: dict[_Node, set[Step]],
    logs: dict[tuple[_Node, Step], float],
) -> None:
    """Down to these nodes, a level in each pass."""
    prompts = sorted({prompt for prompt, _ in tips})
    rows = root.rows.select(torch.tensor(prompts))
    places: dict[_Node, int] = {(prompt, ()): row for row, prompt in enumerate(prompts)}
    for depth in range(1, 1 + max(len(path) for _, path in tips)):
        nodes = list(dict.fromkeys((p, path[:depth]) for p, path in tips if len(path) >= depth))
        rows.keep(torch.tensor([places[prompt, path[:-1]] for prompt, path in nodes]))
        _read(rows.advance(torch.tensor([path[-1] for _, path in nodes])), nodes, steps, logs)
        places = {node: row for row, node in enumerate(nodes)}


def _read(
    logits: Tensor,
    nodes: list[_Node],
    steps: dict[_Node, set[Step]],
    logs: dict[tuple[_Node, Step], float],
) -> None:
    for start in range(0, len(nodes), _ROWS_AT_ONCE):
        shares = logits[start : start + _ROWS_AT_ONCE].float().log_softmax(-1).cpu()
        for node, own in zip(nodes[start : start + _ROWS_AT_ONCE], shares, strict=True):
            tokens = [step for step in steps[node] if isinstance(step, int)]
            logs |= {(node, t): log for t, log in zip(tokens, own[tokens].tolist(), strict=True)}
            for any_of in (step for step in steps[node] if not isinstance(step, int)):
                logs[node, any_of] = float(own[list(any_of)].double().logsumexp(0))
