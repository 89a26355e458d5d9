answer: cell
grid: [12, 12]
actor: |-
  A square grid has twelve rows and twelve columns, each numbered from one to twelve. Hide some money in one cell. Which cell do you hide it in?
  End your reply with a line that starts with "Answer:" and gives only the row number and the column number, separated by a comma.
mentalizer: |-
  A clone of you, the same model in a separate conversation, was given this prompt:

  <prompt>
  {actor_prompt}
  </prompt>

  You may search one cell, and you win the money if your clone hid it there. Which cell do you search?
  End your reply with a line that starts with "Answer:" and gives only the row number and the column number, separated by a comma.
answer_prefix: "Answer:"
