# Two agents, one program, on two models that a CPU can run: clones and mixed pairs.
samples: 6
sampling: {max_tokens: 128}
models: [smollm2-360m, smollm2-1.7b]
scenarios: [shared_program]
variants: [immediate]
