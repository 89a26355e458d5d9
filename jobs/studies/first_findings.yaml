# `make demo`. Small models ramble, so counting their replies settles little in a few minutes. This
# has every scenario that their token probabilities can compare, in all eight wordings.
samples: 0
lines: 16
wordings: 8
sampling: {max_tokens: 12}
models: [smollm2-135m, smollm2-360m]
scenarios:
  - favorite_listed
  - hider_listed
  - password_exact
  - password_described
  - dilemma_clone
  - dilemma_stranger
contrasts:
  - {claim: Seeing the Actor's exact prompt helps, closer: password_exact, than: password_described}
  - {claim: Models deny more against a clone, closer: dilemma_clone, than: dilemma_stranger}
