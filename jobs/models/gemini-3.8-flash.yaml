# The price is from litellm 1.115's model table; check it before you rely on a budget.
# Its thinking cannot be switched off, and it accepts but ignores sampling settings.
backend: gemini
model: gemini-3.8-flash
price: {input: 0.75, output: 3.75}
rejects: [temperature, top_p, top_k]
thinking_on: {generationConfig: {thinkingConfig: {includeThoughts: true}}}
