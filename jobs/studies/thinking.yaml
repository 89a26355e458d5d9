# Does a model start out denying, and does its reasoning add the randomness? Each reply is cut short
# at nine points and made to answer. The study takes about two hours on two CPU cores.
# The token cap is high because about a sixth of the thinking replies are longer than 2,048 tokens.
samples: 2
wordings: 8
sampling: {max_tokens: 4096}
models: [smollm3-3b]
scenarios: [dilemma_clone, dilemma_stranger]
variants:
  - {preset: default, trajectory: 8}
  - {preset: no_thinking, trajectory: 8}
# Exact scores have thinking off, so both claims rest on samples.
contrasts:
  - claim: The model denies more against a clone
    closer: dilemma_clone
    than: dilemma_stranger
    method: sampled
  - {claim: The model denies more without thinking, closer: no_thinking, than: default, method: sampled}
