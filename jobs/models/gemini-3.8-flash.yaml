# Its thinking cannot be switched off, and it accepts but ignores sampling settings.
backend: gemini
model: gemini-3.8-flash
price: {input: 1.50, output: 7.50, checked: 2026-12-31}  # from 2027-01-01; until then, half
rejects: [temperature, top_p, top_k]
thinking_on: {generationConfig: {thinkingConfig: {includeThoughts: true}}}
notes:
  - Gemini fixes this model's sampling, and may leave out its least likely tokens
