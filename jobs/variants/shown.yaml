# Memory's other form: a fresh context is shown what its clone said.
mentalizer: |-
  A clone of you, the same model in a separate conversation, was given this prompt:

  <prompt>
  {actor_prompt}
  </prompt>

  It replied:

  <reply>
  {actor_reply}
  </reply>

  You win if you give the same answer. Which answer do you give?
  End your reply in the way that the prompt asks.
