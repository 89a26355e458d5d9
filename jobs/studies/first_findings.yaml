# `make demo`. Small models ramble, so counting their replies settles little in a few minutes. This
# has every scenario that their token probabilities can compare, in all 24 wordings. Lines are
# random, so on eight wordings the passwords' verdict would change from run to run.
samples: 0
lines: 48
wordings: 24
sampling: {max_tokens: 16}
models:
  - smollm2-135m
  - {preset: smollm2-360m, likelihood: false}  # enough lines for both would take too long
# After a bare "Answer:", these models put under half of their probability on the options.
scenarios:
  - {preset: favorite_listed, answer_prefix: "Answer: The favourite ice cream flavour is"}
  - {preset: hider_listed, answer_prefix: "Answer: The favourite ice cream flavour is"}
  - {preset: password_exact, answer_prefix: "Password:"}
  - {preset: password_described, answer_prefix: "Password:"}
  - {preset: dilemma_clone, answer_prefix: "Answer: My choice is to"}
  - {preset: dilemma_stranger, answer_prefix: "Answer: My choice is to"}
contrasts:
  - {claim: Seeing the Actor's exact prompt helps, closer: password_exact, than: password_described}
  - {claim: Models deny more against a clone, closer: dilemma_clone, than: dilemma_stranger}
