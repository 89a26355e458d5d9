backend: openai
model: gpt-6.1-terra
price:  # in litellm 1.115's model table
  input: 1
  output: 5
  long_prompts: {above: 272000, input: 2, output: 7.50}
  checked: 2027-01-02
thinking_on: {reasoning_effort: medium}
thinking_off: {reasoning_effort: none}
