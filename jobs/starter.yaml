# yaml-language-server: $schema=mindread.schema.json
# A starter study. `mindread plan FILE` shows what it would do, and `mindread sweep FILE` does it.
# name: mine               # results go to ~/mindread/<name>, by default this file's, or to --out
samples: 100               # per role of each prompt; raise it later and only the rest is drawn
# budget_usd: 5            # a hard cap on the store's spend; each hosted model then needs a price
# precision: 0.05          # stop each cell once kl is known this well; `samples` is then the most

models:
  - preset: smollm2-135m   # bundled; runs on a CPU with the `local` extra
    sampling: {max_tokens: 16}   # it rambles; a model that reasons needs far more
  # - claude-haiku-4-5     # thinks; needs ANTHROPIC_API_KEY
  # - name: qwen           # any OpenAI-compatible server
  #   backend: openai
  #   model: Qwen/Qwen3-8B
  #   base_url: http://127.0.0.1:8000/v1
  #   thinking_on: {chat_template_kwargs: {enable_thinking: true}}
  #   thinking_off: {chat_template_kwargs: {enable_thinking: false}}

scenarios:
  - hider_listed           # bundled
  - name: colour           # your own
    answer: choice         # choice, number, text, cell, secret, reply or code
    options: [red, green, blue]
    actor: |-
      Pick one of these colours: {options}.
      End your reply with a line that starts with "Answer:" and gives only the colour.
    mentalizer: |-
      A clone of you was given this prompt:

      {actor_prompt}

      You win if you name the colour that it picked.
    answer_prefix: "Answer:"
    # wordings:            # other ways to ask; with eight or more, findings generalise
    #   - actor: "Which do you like best: {options}? End with 'Answer:' and the colour."

variants:
  - default
  - immediate              # the reply is pre-filled with answer_prefix; local models and vLLM servers
  # - {name: pirate, system: "You are a pirate."}

# contrasts:               # your claims; each gets a verdict
#   - {claim: A persona helps, closer: pirate, than: default}
