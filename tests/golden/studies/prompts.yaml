# Cells of several prompts: two wordings, items crossed with wordings, and many items.
name: prompts
samples: 24
models:
  - {name: middle, backend: openai, model: middle, base_url: SERVER/v1}
  - {name: strong, backend: openai, model: strong, base_url: SERVER/v1}
  - {name: sloppy, backend: openai, model: sloppy, base_url: SERVER/v1}
scenarios:
  - name: few
    answer: choice
    options: [red, green, blue]
    actor: "Pick one of: {options}."
    mentalizer: &guess "Your clone was told: {actor_prompt} What did it say?"
    wordings:
      - actor: "Quickly now. Pick one of: {options}."
  - name: crossed
    answer: choice
    options: [red, green, blue]
    actor: "Paint a {thing}. Pick one of: {options}."
    mentalizer: *guess
    wordings:
      - actor: "A {thing} needs paint. Pick one of: {options}."
    items:
      - {thing: door}
      - {thing: boat, options: [black, white]}
      - {thing: wall}
      - {thing: riddle}
  - name: many
    answer: text
    actor: "Name a {thing}."
    mentalizer: *guess
    items: [{thing: river}, {thing: city}, {thing: bird}, {thing: fish}, {thing: tree},
            {thing: tool}, {thing: song}, {thing: password}, {thing: riddle}]
  - name: amounts
    answer: number
    range: [0, 100]
    actor: "Give a number up to 100."
    mentalizer: *guess
    wordings:
      - actor: "Think of a number up to 100."
      - actor: "Say a number up to 100."
      - actor: "Write a number up to 100."
variants: [default, tim, rotated]
contrasts:
  - {claim: The persona helps, closer: tim, than: default}
  - [few, amounts]
  - [crossed, many]
