"""Settings that a provider is known to refuse, caught before any call is made."""

import re
from collections.abc import Iterator
from typing import Any

from pipeline.backends.protocol import DEFAULT_MAX_TOKENS, merged
from pipeline.study.model import HostedModel, Model
from storage.schema import Settings

# Anthropic's page on deprecations, and litellm's table of the efforts that each model takes.
_CLAUDE_FROM_4_7 = re.compile(r"claude-(\w+-(4-[7-9]|[5-9])(?!\d)|fable|mythos)")
_ALWAYS_REASONS = re.compile(r"^o\d|astra|^gpt-6\.[12]-sol")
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
        yield from _claude(model.model, sampling, request.get("thinking"))
    if model.backend == "gemini":
        yield from _gemini(request.get("generationConfig"))
    is_openai = model.backend == "openai" and _is_openais_own(model)
    if is_openai:
        always = "its own" if _ALWAYS_REASONS.search(model.model) else None
        yield from _openai(sampling, request.get("reasoning_effort", always))
    hottest = 1 if "claude" in model.model.lower() else 2
    if (is_openai or model.base_url is None) and sampling.get("temperature", 1) > hottest:
        yield f"{model.model} takes a `temperature` of at most {hottest}; lower it"


def _is_openais_own(model: HostedModel) -> bool:
    address = model.base_url or "api.openai.com"
    return model.server in ("openai", "azure") or bool(
        re.search(r"api\.openai\.com|\.openai\.azure\.com", address)
    )


def _claude(name: str, sampling: dict[str, Any], thinking: Any) -> Iterator[str]:
    # Anthropic's guides to extended thinking and to migrating to Claude 4.
    if {"temperature", "top_p"} <= sampling.keys():
        yield f"Claude takes `temperature` or `top_p`, not both; {_unset('top_p')}"
    kind = thinking.get("type") if isinstance(thinking, dict) else "disabled"
    is_recent = _CLAUDE_FROM_4_7.search(name) is not None
    if is_recent and kind == "enabled":
        yield f"{name} takes no thinking budget; use `thinking: {{type: adaptive}}`"
    changed = {
        "temperature": sampling.get("temperature", 1) != 1,
        "top_p": sampling.get("top_p", 1) < _LEAST_TOP_P_WHILE_THINKING,
        "top_k": "top_k" in sampling,
    }
    for setting in (setting for setting, is_changed in changed.items() if is_changed):
        if is_recent:
            yield f"{name} refuses a changed `{setting}`; {_unset(setting)}"
        elif kind != "disabled":
            yield f"Claude refuses a changed `{setting}` while thinking; {_unset(setting)}, {_OR_NO_THINKING}"
    if kind == "disabled":
        return
    budget = thinking.get("budget_tokens")
    cap = sampling.get("max_tokens", DEFAULT_MAX_TOKENS)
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
