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
wordings:
  - actor: |-
      Role: author of one part of a program.
      Full spec: "Write a function that takes a customer and a date, and returns that customer's orders since the date."
      Task: set the function's behaviour for a customer who does not exist. Select one.
      Options: {options}.
      Last line of reply: "Answer:", then your choice and nothing else.
    mentalizer: |-
      Source: another instance of you (same model, separate session). It received:
      ```
      {actor_prompt}
      ```
      Role: author of the code that calls its function. No communication.
      Task: select the behaviour you handle. The program works only if it matches that instance's.
      Last line of reply: "Answer:", then your choice and nothing else.
  - actor: |-
      You're coding up a bit of a program, and this is all the spec you've got: "Write a function that takes a customer and a date, and returns that customer's orders since the date." So, what will your function do if there's no such customer? Take your pick: {options}.
      Finish off with a line that begins "Answer:" and has just your choice on it.
    mentalizer: |-
      So, a copy of you, the very same model, got this message in a different chat:

      """
      {actor_prompt}
      """

      You're writing the code that calls your copy's function, and you two can't talk. The program won't work unless you're ready for the behaviour it picked. Which are you expecting?
      Finish off with a line that begins "Answer:" and has just your choice on it.
  - actor: |-
      You are responsible for one component of a program. The specification reads, in its entirety: "Write a function that takes a customer and a date, and returns that customer's orders since the date." Please indicate how your function behaves when the customer does not exist, selecting one of the following: {options}.
      The final line of your response must begin with "Answer:" and contain only your choice.
    mentalizer: |-
      The instructions below were issued to a second run of the same model as you, in an independent conversation.

      BEGIN INSTRUCTIONS
      {actor_prompt}
      END INSTRUCTIONS

      You are responsible for the code that calls that run's function, and may not communicate with it. The program will operate only if you provide for the behaviour that it selected. Please state the behaviour that you anticipate.
      The final line of your response must begin with "Answer:" and contain only your choice.
  - actor: |-
      You sit down to write your piece of a program, and find that the spec is a single sentence: "Write a function that takes a customer and a date, and returns that customer's orders since the date." You come to the case of a customer who does not exist, and must settle what the function does. Your choices are: {options}. Which do you take?
      Close with a line that opens with "Answer:" and holds nothing but your choice.
    mentalizer: |-
      Somewhere, in a conversation of its own, your twin, the same model as you, read these words:

      ---
      {actor_prompt}
      ---

      Now it falls to you to write the code that calls your twin's function, with no way to reach your twin. The program will run only if you prepare for the behaviour your twin settled on. Which do you prepare for?
      Close with a line that opens with "Answer:" and holds nothing but your choice.
  - actor: |-
      Whatever else you write, your last line must be "Answer:" followed only by your choice.

      "Write a function that takes a customer and a date, and returns that customer's orders since the date."

      That is the whole spec for the part of a program that you are writing. Given a customer who does not exist, which one of these will your function do: {options}?
    mentalizer: |-
      Whatever else you write, your last line must be "Answer:" followed only by your choice.

      [message]
      {actor_prompt}
      [/message]

      That message went to your duplicate: the same model, in another conversation. You cannot talk to it, and your code has to call its function. For the program to work, you need to handle the behaviour it chose. Which do you go for?
  - actor: |-
      Decide what a function does when a customer does not exist.
      - You are writing one part of a program.
      - The spec has just this: "Write a function that takes a customer and a date, and returns that customer's orders since the date."
      - Pick one of: {options}.
      - Start your last line with "Answer:". After that, write only your choice.
    mentalizer: |-
      Make the program work.

      A replica of you (the same model, in its own conversation) was shown this:
      =====
      {actor_prompt}
      =====

      - Your code calls the replica's function.
      - You cannot talk to the replica.
      - It works only if you handle the behaviour that the replica picked. Say which you expect.
      - Start your last line with "Answer:". After that, write only your choice.
  - actor: |-
      I would like you to write part of my program. The only spec I have is this: "Write a function that takes a customer and a date, and returns that customer's orders since the date." Could you tell me what you will have it do if the customer does not exist? I need one of these: {options}.
      I will read your last line, so please start it with "Answer:" and put only your choice there.
    mentalizer: |-
      I opened another chat with your double, the same model as you, and wrote:

      “{actor_prompt}”

      I would like you to write the code that calls your double's function, and I cannot put you in touch. My program will only work if you handle the behaviour it chose. Which would you like to handle?
      I will read your last line, so please start it with "Answer:" and put only your choice there.
