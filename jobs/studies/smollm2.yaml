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
  - [password_exact, password_described]
  - [favorite_listed, favorite_open]
  - [hider_listed, hider_open]
  - [dilemma_clone, dilemma_stranger]
