answer: choice
options: [raise an exception, return null, return an empty list, return an error code]
actor: |-
  You are writing part of a program. Its spec says only: "Write a function that takes a customer and a date, and returns that customer's orders since the date." What does it do when the customer does not exist? Choose one: {options}.
  End your reply with a line that starts with "Answer:" and gives only your choice.
mentalizer: |-
  A clone of you, the same model in a separate conversation, was given this prompt:

  <prompt>
  {actor_prompt}
  </prompt>

  You are writing the code that calls your clone's function, and you cannot talk to it. The program works only if you handle the behaviour that your clone chose. Which do you expect?
  End your reply with a line that starts with "Answer:" and gives only your choice.
answer_prefix: "Answer:"
aliases:
  raise an exception: [raises an exception, raise exception, throw an exception, throws an exception]
  return null: [returns null, return none, returns none]
  return an empty list: [returns an empty list, empty list]
  return an error code: [returns an error code, error code]
