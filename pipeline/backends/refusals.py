"""Settings that a provider is known to refuse, caught before any call is made."""

from collections.abc import Iterator
from typing import Any

from pipeline.backends.hosted.servers import address_of, server_of
from pipeline.backends.model_entry import HostedModel, Model
from pipeline.backends.model_facts import facts_of, reasons
from pipeline.backends.protocol import DEFAULT_MAX_TOKENS, merged
from storage.schema import Settings

_LEAST_THINKING_BUDGET = 1024
_LEAST_TOP_P_WHILE_THINKING = 0.95
_OR_NO_THINKING = "or run only variants with `thinking: false`"


def refusals(model: Model, settings: Settings) -> Iterator[str]:
    """Yield a message for each refused setting, which names the cause and the fix."""
    sampling, request = settings.sampling, merged(settings.extra, settings.thinking)
    for name in sorted(sampling.keys() & set(model.rejects)):
        yield f"{model.model} rejects or ignores `{name}`; {_unset(name)}"
    if not isinstance(model, HostedModel):
        return
    facts = facts_of(model.model)
    if model.backend == "anthropic" and facts.limits_sampling_while_thinking:
        yield from _anthropic(model.model, sampling, request.get("thinking"))
    if model.backend == "gemini":
        yield from _gemini(request.get("generationConfig"))
    is_openai = server_of(model, address_of(model)).limits_sampling_while_reasoning
    if is_openai:
        yield from _openai(sampling, reasons(model.model, request))
    highest = facts.highest_temperature
    if (is_openai or model.base_url is None) and sampling.get("temperature", 1) > highest:
        yield f"{model.model} takes a `temperature` of at most {highest}; lower it"


def _anthropic(name: str, sampling: dict[str, Any], thinking: Any) -> Iterator[str]:
    facts = facts_of(name)
    if {"temperature", "top_p"} <= sampling.keys():
        yield f"{name} takes `temperature` or `top_p`, not both; {_unset('top_p')}"
    kind = thinking.get("type") if isinstance(thinking, dict) else None
    if kind in facts.refused_thinking:
        yield (
            f"{name} refuses `thinking: {{type: {kind}}}`; use `adaptive`, or the switches of its "
            "preset if it has one"
        )
    is_thinking = kind not in (None, "disabled")
    changed = {
        "temperature": sampling.get("temperature", 1) != 1,
        "top_p": sampling.get("top_p", 1) < _LEAST_TOP_P_WHILE_THINKING,
        "top_k": "top_k" in sampling,
    }
    for setting in (setting for setting, is_changed in changed.items() if is_changed):
        refusal = f"{name} refuses a changed `{setting}`"
        if facts.fixes_sampling:
            yield f"{refusal}; {_unset(setting)}"
        elif is_thinking:
            yield f"{refusal} while thinking; {_unset(setting)}, {_OR_NO_THINKING}"
    if not is_thinking:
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


def _openai(sampling: dict[str, Any], is_reasoning: bool) -> Iterator[str]:
    # litellm's gpt_reasoning_transformation.py
    if "top_k" in sampling:
        yield f"OpenAI has no `top_k`; {_unset('top_k')}"
    changed = {"temperature": sampling.get("temperature", 1) != 1, "top_p": "top_p" in sampling}
    for name in (name for name, is_changed in changed.items() if is_changed and is_reasoning):
        yield f"OpenAI refuses a changed `{name}` while reasoning; {_unset(name)}, {_OR_NO_THINKING}"


def _unset(name: str) -> str:
    return f"give this model `sampling: {{{name}: null}}`"
