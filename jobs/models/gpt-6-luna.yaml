backend: openai
model: gpt-6-luna
price:  # in litellm 1.115's model table
  input: 0.10
  output: 0.50
  long_prompts: {above: 272000, input: 0.20, output: 0.75}
  checked: 2027-01-02
thinking_on: {reasoning_effort: medium}
thinking_off: {reasoning_effort: none}
