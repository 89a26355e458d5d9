backend: openai
model: gpt-6-luna
price: {input: 0.10, output: 0.50, checked: 2026-12-31}  # in litellm 1.115's model table
thinking_on: {reasoning_effort: medium}
thinking_off: {reasoning_effort: none}
