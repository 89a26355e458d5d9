backend: transformers
model: HuggingFaceTB/SmolLM2-360M-Instruct
metadata: {parameters_b: 0.36}
