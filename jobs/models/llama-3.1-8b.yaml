# The hub asks you to accept its licence, and then needs HF_TOKEN on the workers.
backend: vllm
model: meta-llama/Llama-3.1-8B-Instruct
engine: {max_model_len: 20480}
metadata: {parameters_b: 8}
