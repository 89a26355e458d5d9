backend: transformers
model: HuggingFaceTB/SmolLM2-135M-Instruct
metadata: {parameters_b: 0.135}
