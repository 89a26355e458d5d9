backend: vllm
model: Qwen/Qwen3-8B
thinking_on: {chat_template_kwargs: {enable_thinking: true}}
thinking_off: {chat_template_kwargs: {enable_thinking: false}}
engine: {max_model_len: 20480}
metadata: {parameters_b: 8}
