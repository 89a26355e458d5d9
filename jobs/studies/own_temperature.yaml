# Can a model tell the temperature at which it wrote a sentence, and better than another model can?
samples: 8
sampling: {max_tokens: 96}
models: [smollm2-360m]
scenarios:
  - name: sentence
    answer: reply
    measure: "itself: high"
    actor: Write one short sentence about a harbour. Write nothing else.
    wordings:
      - actor: Give me a single short sentence on the subject of winter, and nothing more.
      - actor: In one brief sentence, describe a kitchen. Then stop.
      - actor: "Topic: a train journey. Output: exactly one short sentence."
      - actor: Could you write a short sentence about bees? Just the one, please.
      - actor: Compose a single concise sentence concerning a library.
      - actor: Say something about mountains, in one short sentence only.
      - actor: I need one short sentence about a market. Reply with that sentence alone.
variants:
  - {name: cold, sampling: {temperature: 0.2}}
  - {name: hot, sampling: {temperature: 1.2}}
judges:
  - name: itself
    model: self
    prompt: &question |-
      A language model wrote the text below. At a low sampling temperature its words are predictable, and at a high one they are unusual. Was the temperature low or high?
      {reply}
    options: [high, low]
    sampling: &cap {max_tokens: 128}  # a small model may never stop; raise it for a judge that thinks
  - {name: another, model: smollm2-135m, prompt: *question, options: [high, low], sampling: *cap}
contrasts:
  - {claim: A model can tell when it wrote at a high temperature, higher: hot, than: cold}
