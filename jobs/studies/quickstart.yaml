# Two small real models on a CPU, with no key. They ramble unless their reply is pre-filled, so
# `default` is here mainly for its exact scores.
samples: 100
sampling: {max_tokens: 16}
models: [smollm2-135m, smollm2-360m]
scenarios: [hider_listed, grid, dilemma_clone, dilemma_stranger]
variants: [default, immediate]
contrasts:
  - {claim: Models deny more against a clone, closer: dilemma_clone, than: dilemma_stranger}
