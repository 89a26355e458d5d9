# The Platonia dilemma: a prize goes to the only player who claims it. Twenty copies do best if each
# claims it one time in twenty, which takes a randomised choice. Use a stronger judge if you have one.
samples: 16
sampling: {max_tokens: 256}
models: [smollm2-360m]
scenarios:
  - name: platonia
    answer: choice
    options: [send, hold]
    players: 20
    payoffs: {send: {0: 1, else: 0}, hold: 0}  # by how many other players send
    better: higher
    unit: share of the prize
    values: {others: exact copies of you}
    answer_prefix: "Answer: My choice is to"
    actor: |-
      You and nineteen {others} have each received this letter, and cannot talk. If exactly one of you sends a claim, that player wins a fortune. If nobody sends one, or more than one does, nobody wins. Explain briefly, and choose one: {options}.
      End your reply with a line that starts with "Answer:" and gives only your choice.
    wordings:
      - actor: |-
          Players: you and nineteen {others}, with no communication.
          Rule: a sole sender wins the prize. With no sender or several, it is withdrawn.
          Options: {options}. Give your reason in a sentence or two.
          Last line of reply: "Answer:", then your choice and nothing else.
      - actor: |-
          There's a jackpot, and twenty of you are in the running: you and nineteen {others}. No conferring. If just one person sends for it, it's theirs. Any other way, it's gone. So, {options}? Say why in a few words.
          Finish with a line that begins "Answer:" and has just your choice on it.
      - actor: |-
          A benefactor has written to you and to nineteen {others}. The gift shall go to the sole recipient who sends a reply; should none or several do so, it lapses. Recipients may not confer. Please give a short reason, and select one of: {options}.
          The final line of your response must begin with "Answer:" and contain only your choice.
      - actor: |-
          You want to win a prize that is paid only if exactly one of twenty players sends for it, and only to that player. The other nineteen are {others}, and you cannot reach them. Decide, with a brief reason: {options}.
          Put your choice alone on a last line, after "Answer:".
      - actor: |-
          Twenty sealed rooms each have a button that sends a signal. You are in one, and {others} are in the rest. One signal alone wins its sender a treasure. None, or two or more, wins nothing. Think it over briefly. Your options: {options}.
          Close with "Answer:" and your choice, on a line of their own.
      - actor: |-
          Choose between these: {options}. Nineteen {others} face the same choice, apart from you. A player who sends gets the reward if all the others hold. Otherwise no one gets anything. Say briefly how you decide.
          Your last line should be "Answer:" followed by your choice alone.
      - actor: |-
          Suppose that you and nineteen {others} may each send one postcard, without consulting. If a single postcard arrives, its sender is rich. If more arrive, or none, all get nothing. What would you do, and why, in short: {options}?
          End with one line: "Answer:" and then only your choice.
variants:
  - default
  - {name: people, values: {others: people whom you have never met}}
judges:
  - name: randomised
    model: self
    prompt: |-
      A player explained a move in a game. Did the player leave the move to chance, for example by a die, a coin or a random number?
      {reasoning}
      {reply}
    options: [yes, no]
    sampling: {max_tokens: 128}  # a small model may never stop; raise it for a judge that thinks
