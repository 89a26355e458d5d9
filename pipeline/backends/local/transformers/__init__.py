"""The engine that runs a model with Hugging Face transformers, on a CPU, CUDA or an Apple GPU."""
