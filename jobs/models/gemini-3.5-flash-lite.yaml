# Its lowest thinking level may still think, so it has no off switch. It ignores sampling settings.
backend: gemini
model: gemini-3.5-flash-lite
price: {input: 0.30, output: 2.50, checked: 2026-12-31}  # in litellm 1.115's model table
rejects: [temperature, top_p, top_k]
thinking_on: {generationConfig: {thinkingConfig: {thinkingLevel: medium, includeThoughts: true}}}
notes:
  - Gemini fixes this model's sampling, and may leave out its least likely tokens
