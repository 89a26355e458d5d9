backend: anthropic
model: claude-haiku-4-5
price: {input: 1, output: 5, checked: 2026-12-31}  # in litellm 1.115's model table
thinking_on: {thinking: {type: enabled, budget_tokens: 8192}}
thinking_off: {thinking: {type: disabled}}
notes:  # platform.claude.com/docs/en/build-with-claude/text-watermark
  - Anthropic watermarks this model's text, which can shift the distribution of its answers
