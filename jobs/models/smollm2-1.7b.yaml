backend: transformers
model: HuggingFaceTB/SmolLM2-1.7B-Instruct
metadata: {parameters_b: 1.7}
