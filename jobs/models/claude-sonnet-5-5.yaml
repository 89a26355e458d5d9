backend: anthropic
model: claude-sonnet-5-5
price: {input: 2, output: 10, checked: 2027-01-02}  # in litellm 1.115's model table
rejects: [temperature, top_p, top_k]
# With no `display`, its reasoning comes back empty.
thinking_on: {thinking: {type: adaptive, display: summarized}}
# It refuses `disabled`. This thinks only between tool calls, and there are none.
thinking_off: {thinking: {type: between_tools}}
notes:  # platform.claude.com/docs/en/build-with-claude/text-watermark
  - Anthropic watermarks this model's text, which can shift the distribution of its answers
