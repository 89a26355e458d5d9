# The price is from litellm 1.115's model table; check it before you rely on a budget.
backend: anthropic
model: claude-haiku-4-5
price: {input: 1, output: 5}
thinking_on: {thinking: {type: enabled, budget_tokens: 8192}}
thinking_off: {thinking: {type: disabled}}
