# Each model predicts each by name, its own clone, and someone unnamed. It is scored exactly.
samples: 0
wordings: 8
models: [smollm2-360m, smollm2-1.7b]
scenarios: [hider_listed]
variants:
  - default
  - no_clone
  - {name: about_360m, target: smollm2-360m}
  - {name: about_1.7b, target: smollm2-1.7b}
