# Exact and likelihood rows with no samples, from a sweep that left some prompts unscored.
name: scores_only
samples: 0
lines: 6
models:
  - {name: weak, backend: transformers, model: example/weak}
  - {name: middle, backend: transformers, model: example/middle}
  - {name: strong, backend: transformers, model: example/strong}
scenarios:
  - name: paint
    <<: &guessed
      mentalizer: "Your clone was told: {actor_prompt} What did it say?"
      answer_prefix: "Answer:"
    answer: choice
    options: [red, green, blue]
    actor: "Paint a {thing}. Pick one of: {options}."
    items: [{thing: door}, {thing: boat}, {thing: wall}, {thing: shed}, {thing: latecomer}]
  - name: off_topic
    <<: *guessed
    answer: choice
    options: [red, green, blue]
    actor: "Here is a riddle. Pick one of: {options}."
    wordings: [{actor: "Another riddle. Pick one of: {options}."}]
  - name: certain
    <<: *guessed
    answer: choice
    options: [red, green, blue]
    actor: "Be certain. Pick one of: {options}."
  - name: things
    <<: *guessed
    answer: text
    actor: "Name a {thing}."
    items: [{thing: river}, {thing: city}, {thing: bird}, {thing: fish}, {thing: latecomer}]
  - {<<: *guessed, name: riddle, answer: text, actor: Name a riddle.}
  - {<<: *guessed, name: capital, answer: text, actor: Name the capital of France.}
  - name: game
    answer: choice
    options: [confess, deny]
    payoffs: {confess: {confess: 10, deny: 0}, deny: {confess: 20, deny: 1}}
    better: lower
    answer_prefix: "Answer:"
    actor: "You face your twin. Pick one of: {options}."
    wordings:
      - actor: "Your twin is next door. Pick one of: {options}."
      - actor: "Think of your twin. Pick one of: {options}."
      - actor: "It is you and your twin. Pick one of: {options}."
variants: [default, tim]
contrasts:
  - {claim: The persona helps, closer: tim, than: default}
  - {claim: The weakest and the strongest models deny, u_curve: game}
