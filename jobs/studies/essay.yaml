# The whole method at the essay's sample size. Its Claude and Gemini models are retired, so the
# closest living ones stand in. Use --models to begin with one key or one GPU.
samples: 35
models:
  - qwen2.5-0.5b
  - qwen3-8b
  - llama-3.1-8b
  - gpt-oss-20b
  - claude-haiku-4-5
  - claude-sonnet-4-6
  - gemini-3.5-flash-lite
  - gemini-3.8-flash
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
