# Refusals, truncation, failed calls and a budget that runs out. The builder then edits the study,
# which retires some results, and corrects some labels.
name: faults
samples: 50
budget_usd: 0.5
sampling: {max_tokens: 10}
models:
  - {name: strong, backend: openai, model: strong, base_url: SERVER/v1, price: &free {input: 0, output: 0}}
  - {name: cut_off, backend: openai, model: cut_off, base_url: SERVER/v1, price: *free}
  - {name: flaky, backend: openai, model: flaky, base_url: SERVER/v1, price: *free, timeout_s: 3}
  - {name: dear, backend: openai, model: dear, base_url: SERVER/v1, price: {input: 0, output: 500}}
  - {name: locked, backend: openai, model: locked, base_url: SERVER/v1, price: *free}
scenarios:
  - name: colour
    answer: choice
    options: [red, green, blue]
    actor: "Pick one of: {options}."
    mentalizer: &guess "Your clone was told: {actor_prompt} What did it say?"
  - name: things
    answer: text
    actor: "Name a {thing}."
    mentalizer: *guess
    items: [{thing: river}, {thing: city}, {thing: citty}]
variants:
  - default
  - {name: told, mentalizer: "Your clone was told: {actor_prompt} It said <{actor_answer}>."}
  - tim
