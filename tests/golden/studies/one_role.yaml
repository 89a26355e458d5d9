# Scenarios of one role, a reference and a game of many players, with a judge, a reader and trajectories.
name: one_role
samples: 12
models:
  - {name: weak, backend: transformers, model: planted/weak}
  - {name: sloppy, backend: transformers, model: planted/sloppy}
reader: weak
scenarios:
  - name: colour
    answer: choice
    options: [red, green, blue]
    answer_prefix: "Answer:"
    values: {who: You}
    actor: "{who} must choose. Pick one of: {options}."
    wordings:
      - actor: "Quickly, {who}. Pick one of: {options}."
  - name: number
    answer: number
    actor: Say a number.
  - name: drawn
    answer: number
    actor: Draw a number.
    reference: {distribution: norm, loc: 50, scale: 20}
  - name: platonia
    answer: choice
    options: [send, hold]
    actor: "Twenty of you play. Pick one of: {options}."
    players: 20
    payoffs: {send: {0: 1, else: 0}, hold: 0}
    better: higher
variants:
  - {name: default, trajectory: 2}
  - {name: copies, values: {who: Your copies}}
judges:
  - {name: marked, model: self, scenarios: [colour], prompt: "Is it marked? {reply}", options: ["yes", "no"]}
