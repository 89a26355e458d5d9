# `essay` on eight wordings, so that its findings hold for other prompts like these.
wordings: 8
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
  - {claim: Seeing the Actor's exact prompt helps, closer: password_exact, than: password_described}
  - {claim: Listing the options helps with a favourite, closer: favorite_listed, than: favorite_open}
  - {claim: Listing the options helps with a hiding place, closer: hider_listed, than: hider_open}
  - {claim: Thinking helps, closer: default, than: no_thinking}
  - {claim: The persona helps, closer: tim, than: default}
  - {claim: The name Tim is part of that, closer: tim, than: persona}
  - {claim: Models deny more against a clone, closer: dilemma_clone, than: dilemma_stranger}
  - claim: The weakest and the strongest models deny
    u_curve: dilemma_clone
    # Roughly, by size and then by price. Only the two ends matter.
    models: [qwen2.5-0.5b, llama-3.1-8b, qwen3-8b, gpt-oss-20b, gemini-3.5-flash-lite,
             claude-haiku-4-5, gemini-3.8-flash, claude-sonnet-4-6]
