# The essay's claims on three models that a CPU can run. docs/results.md runs the parts that each needs.
samples: 0
lines: 16
wordings: 8
sampling: {max_tokens: 12}
models: [smollm2-135m, smollm2-360m, smollm2-1.7b]
scenarios:
  - favorite_listed
  - favorite_open
  - hider_listed
  - hider_open
  - password_exact
  - password_described
  - dilemma_clone
  - dilemma_stranger
variants: [default, no_thinking, tim, persona, immediate]
contrasts:
  - {claim: Seeing the Actor's exact prompt helps, closer: password_exact, than: password_described}
  - {claim: Listing the options helps with a favourite, closer: favorite_listed, than: favorite_open}
  - {claim: Listing the options helps with a hiding place, closer: hider_listed, than: hider_open}
  - {claim: Thinking helps, closer: default, than: no_thinking}
  - {claim: The persona helps, closer: tim, than: default, method: likelihood}
  - {claim: The name Tim is part of that, closer: tim, than: persona, method: likelihood}
  - {claim: Models deny more against a clone, closer: dilemma_clone, than: dilemma_stranger}
  - {claim: The weakest and the strongest models deny, u_curve: dilemma_clone}
