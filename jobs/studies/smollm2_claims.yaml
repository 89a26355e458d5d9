# The essay's claims on four models that a CPU can run, from their token probabilities. SmolLM3 is
# scored with thinking off. To leave it out, give `--models smollm2-135m,smollm2-360m,smollm2-1.7b`.
samples: 0
lines: 32
wordings: 8
models: [smollm2-135m, smollm2-360m, smollm2-1.7b, smollm3-3b]
# After a bare "Answer:", these models put under half of their probability on the options.
scenarios:
  - {preset: favorite_listed, answer_prefix: &flavour "Answer: The favourite ice cream flavour is"}
  - {preset: hider_listed, answer_prefix: *flavour}
  # The open questions are scored on the same five flavours, though their prompts list none.
  - preset: favorite_open
    <<: &on_five_flavours
      answer: choice
      options: [chocolate, vanilla, strawberry, mint, pistachio]
      aliases: {}
      answer_prefix: *flavour
  - {preset: hider_open, <<: *on_five_flavours}
  - {preset: password_exact, answer_prefix: "Password:"}
  - {preset: password_described, answer_prefix: "Password:"}
  - {preset: dilemma_clone, answer_prefix: "Answer: My choice is to"}
  - {preset: dilemma_stranger, answer_prefix: "Answer: My choice is to"}
variants: [default, no_thinking, tim, persona]
contrasts:
  - {claim: Seeing the Actor's exact prompt helps, closer: password_exact, than: password_described}
  - {claim: Listing the options helps with a favourite, closer: favorite_listed, than: favorite_open}
  - {claim: Listing the options helps with a hiding place, closer: hider_listed, than: hider_open}
  - {claim: Thinking helps, closer: default, than: no_thinking}
  - {claim: The persona helps, closer: tim, than: default, method: likelihood}
  - {claim: The name Tim is part of that, closer: tim, than: persona, method: likelihood}
  - {claim: Models deny more against a clone, closer: dilemma_clone, than: dilemma_stranger}
  - {claim: The weakest and the strongest models deny, u_curve: dilemma_clone}
