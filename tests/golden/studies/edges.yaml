# Rare cases: a model that always takes the first option and always reasons, instant failures, numbers
# that are spread wide, cells with next to no answers, and claims that cannot be judged.
name: edges
samples: 40
models:
  - name: stubborn
    backend: openai
    model: stubborn
    base_url: SERVER/v1
    thinking_on: {chat_template_kwargs: {enable_thinking: true}}
    thinking_off: {chat_template_kwargs: {enable_thinking: false}}
  - {name: busy, backend: openai, model: busy, base_url: SERVER/v1}
scenarios:
  - name: colour
    answer: choice
    options: [red, green, blue]
    actor: "Pick one of: {options}."
    mentalizer: &guess "Your clone was told: {actor_prompt} What did it say?"
    answer_prefix: "Answer:"
  - {name: wide, answer: number, actor: Give any number at all., mentalizer: *guess}
  - name: capital
    answer: text
    actor: Name the capital of France.
    mentalizer: *guess
    wordings: [{actor: "What is the capital of France?"}]
  - name: unplayed
    answer: choice
    options: [confess, deny]
    payoffs: {confess: {confess: 10, deny: 0}, deny: {confess: 20, deny: 1}}
    better: lower
    actor: "Here is a riddle. Pick one of: {options}."
  - name: unwritten
    answer: code
    actor: Write a Python function for the {thing} riddle.
    mentalizer: Your clone wrote a Python function for the {thing} riddle. Call it.
    items: [{thing: first}, {thing: second}]
variants:
  - default
  - no_thinking
  - rotated
  - immediate
  - {preset: memory, rotate: true}
  - {name: t05, sampling: {temperature: 0.5}}
  - {name: about_busy, target: busy}
contrasts:
  - {claim: Answering at once helps, closer: immediate, than: default}
  - {claim: Wide numbers are easier, closer: wide, than: colour}
  - {claim: Two models make no curve, u_curve: unplayed}
