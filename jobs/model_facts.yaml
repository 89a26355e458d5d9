# What is known of hosted models by their ids, whether or not they have a preset.

# Each rule holds for the ids in which its pattern is found.
rules:
  # Anthropic's guides to extended thinking and to migrating to Claude 4.
  - models: claude
    highest_temperature: 1
    limits_sampling_while_thinking: true
  # Anthropic's page on deprecations.
  - models: 'claude-(\w+-(4-[7-9]|[5-9])(?!\d)|fable|mythos)'
    fixes_sampling: true
    refused_thinking: [enabled]
  # litellm 1.115's model table, as are the rest.
  - models: 'claude-((sonnet|opus)-5-5|fable|mythos)'
    refused_thinking: [disabled]
  - models: '(^|[./])o\d|astra|rosalind|gpt-6\.[12]-sol|gpt-5(-mini|-nano|-\d{4}-|$)|gpt-5[.\d]*-pro'
    always_reasons: true

# For telling whether the model that a server ran is the one that was asked for.
names:
  # A name with one of these words is another model than the name without it.
  tiers: [nano, mini, lite, small, medium, large, flash, pro, max, plus, air, haiku, sonnet, opus,
          luna, sol, terra, astra, scout, maverick, oss, base, thinking, coder, distill, safeguard]
  # A name with no tier is an alias of this one, as gpt-5.6 is of gpt-5.6-sol.
  default_tiers: [sol]
  # These words do not tell models apart.
  ignored: [instruct, it, chat, reasoner, latest, preview, model, models, meta, hf, gguf, v]
