# Its thinking cannot be switched off, and it ignores sampling settings.
backend: gemini
model: gemini-4-carbon
price: {input: 4, output: 20, checked: 2027-01-02}  # in litellm 1.115's model table
rejects: [temperature, top_p, top_k]
thinking_on: {generationConfig: {thinkingConfig: {includeThoughts: true}}}
notes:
  - Gemini fixes this model's sampling, and may leave out its least likely tokens
