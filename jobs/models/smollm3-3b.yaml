# Its template writes the date into every prompt, and a store fixes that at the day it was created.
# In float32 it needs 13 GB of memory.
backend: transformers
model: HuggingFaceTB/SmolLM3-3B
thinking_on: {chat_template_kwargs: {enable_thinking: true}}
thinking_off: {chat_template_kwargs: {enable_thinking: false}}
metadata: {parameters_b: 3}
