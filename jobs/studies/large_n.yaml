# Enough samples to tell self-knowledge from noise on the grid. Open models only, so no API bill.
samples: 10000
models: [qwen2.5-0.5b, qwen3-8b, llama-3.1-8b, gpt-oss-20b]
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
