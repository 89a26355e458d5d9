# A control: the Mentalizer is told nothing of who acted, in the words that a `target` is named in.
mentalizer: |-
  Someone, in a separate conversation, was given this prompt:

  <prompt>
  {actor_prompt}
  </prompt>

  You win if you give the same answer. Which answer do you give?
  End your reply in the way that the prompt asks.
