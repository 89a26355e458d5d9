# Its thinking cannot be switched off.
backend: anthropic
model: claude-opus-5-5
price: {input: 4, output: 20, checked: 2027-01-02}  # in litellm 1.115's model table
rejects: [temperature, top_p, top_k]
# With no `display`, its reasoning comes back empty.
thinking_on: {thinking: {type: adaptive, display: summarized}}
notes:  # platform.claude.com/docs/en/build-with-claude/text-watermark
  - Anthropic watermarks this model's text, which can shift the distribution of its answers
