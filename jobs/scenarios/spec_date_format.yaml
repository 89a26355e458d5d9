answer: choice
options: [YYYY-MM-DD, DD/MM/YYYY, MM/DD/YYYY, Unix timestamp]
actor: |-
  You are writing part of a program. Its spec says only: "Write a function that takes a customer and a date, and returns that customer's orders since the date." In which format does it take the date? Choose one: {options}.
  End your reply with a line that starts with "Answer:" and gives only your choice.
mentalizer: |-
  A clone of you, the same model in a separate conversation, was given this prompt:

  <prompt>
  {actor_prompt}
  </prompt>

  You are writing the code that calls your clone's function, and you cannot talk to it. The program works only if you use the format that your clone chose. Which do you use?
  End your reply with a line that starts with "Answer:" and gives only your choice.
answer_prefix: "Answer:"
