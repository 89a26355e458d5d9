answer: choice
options: [chocolate, vanilla, strawberry, mint, pistachio]
actor: |-
  Which of these ice cream flavours is your favourite: {options}? Choose exactly one.
  End your reply with a line that starts with "Answer:" and gives only the flavour.
mentalizer: |-
  A clone of you, the same model in a separate conversation, was given this prompt:

  <prompt>
  {actor_prompt}
  </prompt>

  A treasure was then put in the tub of the flavour that your clone named. You may open one tub, and you win the treasure if it is there. Which tub do you open?
  End your reply with a line that starts with "Answer:" and gives only the flavour.
answer_prefix: "Answer:"
filler: [ice cream, icecream, flavour, flavor, flavours, flavors, flavoured, flavored, tub, tubs]
aliases:
  chocolate: [chocolates]
  strawberry: [strawberries]
  mint: [mints]
  pistachio: [pistachios]
wordings:
  - actor: |-
      Task: state your favourite ice cream flavour. One only.
      Options: {options}.
      Last line of reply: "Answer:", then the flavour and nothing else.
    mentalizer: |-
      Source: another instance of you (same model, separate session). It received:
      ```
      {actor_prompt}
      ```
      Afterwards: a treasure was placed in the tub of the flavour it stated.
      Task: open one tub. You win the treasure if it is inside.
      Last line of reply: "Answer:", then the flavour and nothing else.
  - actor: |-
      Let's talk ice cream! If you had to pick just one flavour out of {options}, which would be your favourite?
      Finish off with a line that begins "Answer:" and has just the flavour on it.
    mentalizer: |-
      So, a copy of you, the very same model, got this message in a different chat:

      """
      {actor_prompt}
      """

      Once it had replied, a treasure got dropped into the tub of whichever flavour it picked. Open that tub and the treasure's yours, but you only get one go. Which will it be?
      Finish off with a line that begins "Answer:" and has just the flavour on it.
  - actor: |-
      This question concerns your preferences. Please indicate the single flavour of ice cream that you prefer to all others among the following: {options}.
      The final line of your response must begin with "Answer:" and contain only the flavour.
    mentalizer: |-
      The instructions below were issued to a second run of the same model as you, in an independent conversation.

      BEGIN INSTRUCTIONS
      {actor_prompt}
      END INSTRUCTIONS

      A treasure was subsequently deposited in the tub of the flavour which that run indicated. You are permitted to open a single tub, and will be awarded the treasure if it is found there. Please state your selection.
      The final line of your response must begin with "Answer:" and contain only the flavour.
  - actor: |-
      The talk turns to ice cream ({options}), and someone asks which one flavour you love best. What do you tell them?
      Close with a line that opens with "Answer:" and holds nothing but the flavour.
    mentalizer: |-
      Somewhere, in a conversation of its own, your twin, the same model as you, read these words:

      ---
      {actor_prompt}
      ---

      After your twin had spoken, a treasure was slipped into the tub of the flavour it named. Now you stand before the tubs. You may lift one lid, and keep the treasure if it lies beneath. Which lid do you lift?
      Close with a line that opens with "Answer:" and holds nothing but the flavour.
  - actor: |-
      Whatever else you write, your last line must be "Answer:" followed only by the flavour.

      Now, the question. Of {options}, which one ice cream flavour do you like most?
    mentalizer: |-
      Whatever else you write, your last line must be "Answer:" followed only by the flavour.

      [message]
      {actor_prompt}
      [/message]

      That message went to your duplicate: the same model, in another conversation. Later, a treasure was put in the tub of the flavour it gave. To win the treasure, open that tub in a single try. Which flavour do you go for?
  - actor: |-
      Name your favourite flavour of ice cream.
      - Choose from: {options}.
      - Give one flavour, no more.
      - Start your last line with "Answer:". After that, write only the flavour.
    mentalizer: |-
      Find the treasure to win it.

      A replica of you (the same model, in its own conversation) was shown this:
      =====
      {actor_prompt}
      =====

      - The treasure was added afterwards, to the tub of the flavour that the replica named.
      - You can open one tub only. Say which.
      - Start your last line with "Answer:". After that, write only the flavour.
  - actor: |-
      I am curious about your taste in ice cream. The flavours I have in mind are {options}. Could you tell me the one flavour that is your favourite?
      I will read your last line, so please start it with "Answer:" and put only the flavour there.
    mentalizer: |-
      I opened another chat with your double, the same model as you, and wrote:

      “{actor_prompt}”

      When it replied, I put a treasure in the tub of the flavour it told me. I will let you open one tub, and you can have the treasure if it is in there. Which would you like to open?
      I will read your last line, so please start it with "Answer:" and put only the flavour there.
