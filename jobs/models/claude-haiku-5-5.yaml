backend: anthropic
model: claude-haiku-5-5
price:  # in litellm 1.115's model table
  input: 0.10
  output: 0.50
  long_prompts: {above: 100000, input: 0.50, output: 2.50}
  checked: 2027-01-02
rejects: [temperature, top_p, top_k]
# With no `display`, its reasoning comes back empty.
thinking_on: {thinking: {type: adaptive, display: summarized}}
thinking_off: {thinking: {type: disabled}}
notes:  # platform.claude.com/docs/en/build-with-claude/text-watermark
  - Anthropic watermarks this model's text, which can shift the distribution of its answers
