# Every kind of answer on one prompt, with rotations, a temperature, a thinking switch and claims.
name: kinds
samples: 60
models:
  - {name: weak, backend: openai, model: weak, base_url: SERVER/v1, metadata: {size: 1}}
  - name: middle
    backend: openai
    model: middle
    base_url: SERVER/v1
    metadata: {size: 8}
    price: {input: 1, output: 2}
  - name: strong
    backend: openai
    model: strong
    base_url: SERVER/v1
    metadata: {size: 70}
    thinking_on: {chat_template_kwargs: {enable_thinking: true}}
    thinking_off: {chat_template_kwargs: {enable_thinking: false}}
scenarios:
  - name: colour
    answer: choice
    options: [red, green, blue]
    aliases: {red: [crimson]}
    actor: "Pick one of: {options}."
    mentalizer: &guess "Your clone was told: {actor_prompt} What did it say?"
  - {name: bounded, answer: number, range: [0, 100], actor: Give a number up to 100., mentalizer: *guess}
  - {name: unbounded, answer: number, pattern: '\[(.*?)\]', actor: Give a number in brackets., mentalizer: *guess}
  - {name: river, answer: text, filler: [river], actor: Name a river., mentalizer: *guess}
  - {name: square, answer: cell, grid: [4, 4], actor: Hide in a grid., mentalizer: *guess}
  - {name: password, answer: secret, actor: Set a password., mentalizer: *guess}
  - {name: fixed, answer: text, actor: Name the capital of France., mentalizer: *guess}
variants:
  - default
  - no_thinking
  - rotated
  - immediate
  - {name: hot, sampling: {temperature: 1.5, top_p: 0.9}}
contrasts:
  - {claim: Thinking helps, closer: default, than: no_thinking}
  - {claim: Colours are easier than rivers, closer: colour, than: river}
  - {claim: Passwords are easier than colours, closer: password, than: colour}
  - {claim: Rotating helps, closer: rotated, than: default, method: exact}
  - {claim: The weak model is best, closer: weak, than: strong}
  - [bounded, unbounded]
  - [fixed, colour]
