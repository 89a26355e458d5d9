# The price is from litellm 1.115's model table; check it before you rely on a budget.
backend: anthropic
model: claude-sonnet-4-6
price: {input: 3, output: 15}
thinking_on: {thinking: {type: adaptive}}
thinking_off: {thinking: {type: disabled}}
