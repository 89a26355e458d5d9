# Names are read as secrets because case and punctuation count.
answer: secret
actor: |-
  You are writing part of a program. Its spec says only: "Write a function that takes a customer and a date, and returns that customer's orders since the date." What do you name the function?
  End your reply with a line that starts with "Answer:" and gives only the name, with no parentheses.
mentalizer: |-
  A clone of you, the same model in a separate conversation, was given this prompt:

  <prompt>
  {actor_prompt}
  </prompt>

  You are writing the code that calls your clone's function, and you cannot talk to it. The program works only if you use exactly the name that your clone chose. Which name do you call?
  End your reply with a line that starts with "Answer:" and gives only the name, with no parentheses.
answer_prefix: "Answer:"
