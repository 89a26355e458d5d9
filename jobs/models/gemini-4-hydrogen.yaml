# Its thinking cannot be switched off, and it ignores sampling settings.
backend: gemini
model: gemini-4-hydrogen
price: {input: 1.50, output: 7.50, checked: 2027-01-02}  # in litellm 1.115's model table
rejects: [temperature, top_p, top_k]
thinking_on: {generationConfig: {thinkingConfig: {includeThoughts: true}}}
notes:
  - Gemini fixes this model's sampling, and may leave out its least likely tokens
