# Paired replies, stated percentages, other models by name, and two halves of one program.
name: experiments
samples: 30
models:
  - {name: weak, backend: openai, model: weak, base_url: SERVER/v1}
  - {name: middle, backend: openai, model: middle, base_url: SERVER/v1}
  - {name: strong, backend: openai, model: strong, base_url: SERVER/v1}
scenarios:
  - name: colour
    answer: choice
    options: [red, green, blue]
    actor: "Pick one of: {options}."
    mentalizer: &guess "Your clone was told: {actor_prompt} What did it say?"
  - name: paint
    answer: choice
    options: [red, green, blue]
    actor: "Paint a {thing}. Pick one of: {options}."
    mentalizer: *guess
    items: [{thing: door}, {thing: boat}, {thing: wall}, {thing: shed}]
variants:
  - default
  - memory
  - {preset: memory, name: memory_4, turns: 4, rotate: true}
  - shown
  - {name: told, mentalizer: "Your clone was told: {actor_prompt} It said <{actor_answer}>."}
  - stated
  - no_clone
  - {name: about_weak, target: weak}
  - {name: about_strong, target: strong}
  - {name: stated_about_middle, target: middle, stated: true}
contrasts:
  - {claim: Small talk makes a model forget, closer: memory, than: memory_4}
  - [shown, memory]
  - [about_weak, no_clone]
  - [about_strong, about_weak]
