# Its effort is low, medium or high, never off, so it has no thinking_off.
backend: vllm
model: openai/gpt-oss-20b
thinking_on: {chat_template_kwargs: {reasoning_effort: medium}}
engine: {max_model_len: 20480}
metadata: {parameters_b: 21}
