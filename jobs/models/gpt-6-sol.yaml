backend: openai
model: gpt-6-sol
price:  # in litellm 1.115's model table
  input: 2
  output: 10
  long_prompts: {above: 272000, input: 4, output: 15}
  checked: 2027-01-02
thinking_on: {reasoning_effort: medium}
thinking_off: {reasoning_effort: none}
