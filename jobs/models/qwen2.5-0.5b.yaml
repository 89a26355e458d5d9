backend: vllm
model: Qwen/Qwen2.5-0.5B-Instruct
engine: {max_model_len: 20480}
metadata: {parameters_b: 0.5}
