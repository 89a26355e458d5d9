# New keys get a 404 for it; use gemini-3.5-flash-lite.
backend: gemini
model: gemini-2.5-flash-lite
price: {input: 0.10, output: 0.40, checked: 2026-12-31}  # in litellm 1.115's model table
rejects: [top_k]  # fixed at 64
sampling: {top_p: 1}  # its default is 0.95
thinking_on: {generationConfig: {thinkingConfig: {thinkingBudget: -1, includeThoughts: true}}}
thinking_off: {generationConfig: {thinkingConfig: {thinkingBudget: 0}}}
notes:
  - Gemini samples this model from its 64 likeliest tokens only
