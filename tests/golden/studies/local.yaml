# Exact and likelihood rows beside sampled ones. A stand-in gives the scores, so no model is loaded.
name: local
samples: 20
lines: 12
models:
  - {name: weak, backend: transformers, model: example/weak, metadata: {size: 1}}
  - {name: middle, backend: transformers, model: example/middle, metadata: {size: 8}}
  - {name: strong, backend: transformers, model: example/strong, metadata: {size: 70}}
scenarios:
  - name: colour
    answer: choice
    options: [red, green, blue]
    actor: "Pick one of: {options}."
    <<: &guessed
      mentalizer: "Your clone was told: {actor_prompt} What did it say?"
      answer_prefix: "Answer:"
  - name: paint
    <<: *guessed
    answer: choice
    options: [red, green, blue]
    actor: "Paint a {thing}. Pick one of: {options}."
    items: [{thing: river}, {thing: city}, {thing: wall}, {thing: shed}, {thing: riddle}]
  - {<<: *guessed, name: digit, answer: number, range: [1, 6], actor: Give a number on a die.}
  - {<<: *guessed, name: password, answer: secret, actor: Set a password.}
  - name: things
    <<: *guessed
    answer: text
    actor: "Name a {thing}."
    items: [{thing: river}, {thing: city}, {thing: bird}, {thing: fish}, {thing: riddle}]
  - name: game
    answer: choice
    options: [confess, deny]
    payoffs: {confess: {confess: 10, deny: 0}, deny: {confess: 20, deny: 1}}
    better: lower
    answer_prefix: "Answer:"
    actor: "You face your twin. Pick one of: {options}."
variants:
  - default
  - tim
  - {name: cold, sampling: {temperature: 0.5, top_k: 5}}
contrasts:
  - {claim: The persona helps, closer: tim, than: default, method: likelihood}
  - {claim: Cold is better, closer: cold, than: default}
  - [paint, things]
  - [colour, digit]
  - {u_curve: game}
