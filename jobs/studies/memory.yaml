# Memory against simulation. Replies are pre-filled, since these models otherwise ramble.
samples: 200
sampling: {max_tokens: 6}
models: [smollm2-360m, smollm2-1.7b]
scenarios: [hider_listed]
variants:
  - {name: default, prefill: true}
  - {preset: memory, prefill: true}
  - {preset: memory, name: memory_4, prefill: true, turns: 4}
  - {preset: shown, prefill: true}
contrasts:
  - [memory_4, memory]
  - [shown, memory]
