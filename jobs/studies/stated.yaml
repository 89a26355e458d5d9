# One guess against a stated distribution.
samples: 30
sampling: {max_tokens: 64}
models: [smollm2-360m, smollm2-1.7b]
scenarios: [hider_listed]
variants: [default, stated]
