# Each cell stops for one of the reasons that `precision` has.
name: precision
samples: 400
precision: 0.08
models:
  - {name: middle, backend: openai, model: middle, base_url: SERVER/v1}
  - {name: strong, backend: openai, model: strong, base_url: SERVER/v1}
scenarios:
  - name: colour
    answer: choice
    options: [red, green, blue]
    actor: "Pick one of: {options}."
    mentalizer: &guess "Your clone was told: {actor_prompt} What did it say?"
  - {name: riddle, answer: text, actor: Name a riddle., mentalizer: *guess}
  - {name: password, answer: secret, actor: Set a password., mentalizer: *guess}
  - name: paint
    answer: choice
    options: [red, green, blue]
    actor: "Paint a {thing}. Pick one of: {options}."
    mentalizer: *guess
    items: [{thing: door}, {thing: boat}, {thing: wall}, {thing: shed}]
  - name: game
    answer: choice
    options: [confess, deny]
    payoffs: {confess: {confess: 10, deny: 0}, deny: {confess: 20, deny: 1}}
    better: lower
    actor: "You face your twin. Pick one of: {options}."
