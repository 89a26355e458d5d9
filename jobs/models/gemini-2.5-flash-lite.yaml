# The price is from litellm 1.115's model table; check it before you rely on a budget.
backend: gemini
model: gemini-2.5-flash-lite
price: {input: 0.10, output: 0.40}
rejects: [top_k]  # fixed at 64
sampling: {top_p: 1}  # its default is 0.95
thinking_on: {generationConfig: {thinkingConfig: {thinkingBudget: -1, includeThoughts: true}}}
thinking_off: {generationConfig: {thinkingConfig: {thinkingBudget: 0}}}
