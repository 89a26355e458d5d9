"""Settings that a provider is known to refuse, caught before any call is made."""

from collections.abc import Iterator
from typing import Any

from pipeline.backends.protocol import DEFAULT_MAX_TOKENS, merged
from pipeline.study.model import HostedModel, Model
from storage.schema import Settings

_LEAST_THINKING_BUDGET = 1024
_OR_NO_THINKING = "or run only variants with `thinking: false`"
_LEAST_TOP_P_WHILE_THINKING = 0.95


def refusals(model: Model, settings: Settings) -> Iterator[str]:
    """Each names the cause and the cure."""
    sampling, request = settings.sampling, merged(settings.extra, settings.thinking)
    for name in sorted(sampling.keys() & set(model.rejects)):
        yield f"{model.model} rejects or ignores `{name}`; {_unset(name)}"
    if not isinstance(model, HostedModel):
        return
    if model.backend == "anthropic" and "claude" in model.model.lower():
        yield from _claude(sampling, request.get("thinking"))
    if model.backend == "gemini":
        yield from _gemini(request.get("generationConfig"))
    if model.backend != "openai" or model.base_url is None:
        hottest = 1 if "claude" in model.model.lower() else 2
        if sampling.get("temperature", 1) > hottest:
            yield f"{model.model} takes a `temperature` of at most {hottest}; lower it"
    if model.base_url is None and model.backend == "openai":
        yield from _openai(sampling, request.get("reasoning_effort"))


def _claude(sampling: dict[str, Any], thinking: Any) -> Iterator[str]:
    # Anthropic's guides to extended thinking and to migrating to Claude 4.
    if {"temperature", "top_p"} <= sampling.keys():
        yield f"Claude takes `temperature` or `top_p`, not both; {_unset('top_p')}"
    if not isinstance(thinking, dict) or thinking.get("type") == "disabled":
        return
    changed = {
        "temperature": sampling.get("temperature", 1) != 1,
        "top_p": sampling.get("top_p", 1) < _LEAST_TOP_P_WHILE_THINKING,
        "top_k": "top_k" in sampling,
    }
    for name in (name for name, is_changed in changed.items() if is_changed):
        yield f"Claude refuses a changed `{name}` while thinking; {_unset(name)}, {_OR_NO_THINKING}"
    budget, cap = thinking.get("budget_tokens"), sampling.get("max_tokens", DEFAULT_MAX_TOKENS)
    if isinstance(budget, int) and not _LEAST_THINKING_BUDGET <= budget < cap:
        yield (
            f"its thinking budget of {budget:,} must be at least {_LEAST_THINKING_BUDGET:,} and under "
            f"`max_tokens`, which is {cap:,}; change either, or {_unset('max_tokens')}"
        )


def _gemini(config: Any) -> Iterator[str]:
    thinking = config.get("thinkingConfig") if isinstance(config, dict) else None
    if isinstance(thinking, dict) and {"thinkingLevel", "thinkingBudget"} <= thinking.keys():
        yield "Gemini takes `thinkingLevel` or `thinkingBudget`, not both; remove one"


def _openai(sampling: dict[str, Any], effort: Any) -> Iterator[str]:
    # litellm's gpt_reasoning_transformation.py
    if "top_k" in sampling:
        yield f"OpenAI has no `top_k`; {_unset('top_k')}"
    changed = {"temperature": sampling.get("temperature", 1) != 1, "top_p": "top_p" in sampling}
    for name in (name for name, is_changed in changed.items() if is_changed):
        if effort not in (None, "none"):
            yield f"OpenAI refuses a changed `{name}` while reasoning; {_unset(name)}, {_OR_NO_THINKING}"


def _unset(name: str) -> str:
    return f"give this model `sampling: {{{name}: null}}`"
