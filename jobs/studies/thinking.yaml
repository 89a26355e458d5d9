# Does a model start out denying, and does its reasoning add the randomness? Each reply is cut short
# at nine points and made to answer. It is sized for about 90 minutes on a CPU that decodes 45 tokens
# a second and prefills 75, if most of its 64 thinking replies come near the cap.
samples: 3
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
