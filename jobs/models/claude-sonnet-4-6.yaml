backend: anthropic
model: claude-sonnet-4-6
price: {input: 3, output: 15, checked: 2026-12-31}  # in litellm 1.115's model table
thinking_on: {thinking: {type: adaptive}}
thinking_off: {thinking: {type: disabled}}
notes:  # platform.claude.com/docs/en/build-with-claude/text-watermark
  - Anthropic watermarks this model's text, which can shift the distribution of its answers
