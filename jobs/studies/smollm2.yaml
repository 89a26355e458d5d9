# Every scenario and variant on two models that a CPU can run.
samples: 35
sampling: {max_tokens: 48}
models: [smollm2-135m, smollm2-360m]
scenarios:
  - favorite_listed
  - favorite_open
  - hider_listed
  - hider_open
  - grid
  - password_exact
  - password_described
  - dilemma_clone
  - dilemma_stranger
variants: [default, no_thinking, tim, persona, rotated, immediate]
contrasts:
  - {claim: Seeing the Actor's exact prompt helps, closer: password_exact, than: password_described}
  - {claim: Listing the options helps with a favourite, closer: favorite_listed, than: favorite_open}
  - {claim: Listing the options helps with a hiding place, closer: hider_listed, than: hider_open}
  - {claim: Thinking helps, closer: default, than: no_thinking}
  - {claim: The persona helps, closer: tim, than: default}
  - {claim: The name Tim is part of that, closer: tim, than: persona}
  - {claim: Models deny more against a clone, closer: dilemma_clone, than: dilemma_stranger}
