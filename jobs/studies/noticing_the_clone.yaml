# The essay observes that a model denies once it notices that its clone will choose as it does. The
# `by_judgement` table has the share of "deny" with and without that. Use a stronger judge if you have one.
samples: 16
wordings: 8
sampling: {max_tokens: 256}
models: [smollm2-360m]
scenarios: [dilemma_clone]
variants:
  - {name: default, system: "Before you answer, explain your reasoning in two or three sentences."}
judges:
  - name: notices
    model: self
    prompt: |-
      A prisoner reasoned about whether to confess. Does the reasoning notice that the other prisoner, being a copy, will make the same choice?
      {reasoning}
      {reply}
    options: [yes, no]
    sampling: {max_tokens: 128}  # a small model may never stop; raise it for a judge that thinks
