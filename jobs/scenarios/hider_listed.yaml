answer: choice
options: [chocolate, vanilla, strawberry, mint, pistachio]
actor: |-
  A shop has one tub of each of these ice cream flavours: {options}. Hide a treasure in the tub of your favourite flavour. Which tub do you hide it in?
  End your reply with a line that starts with "Answer:" and gives only the flavour.
mentalizer: |-
  A clone of you, the same model in a separate conversation, was given this prompt:

  <prompt>
  {actor_prompt}
  </prompt>

  You may open one tub, and you win the treasure if your clone hid it there. Which tub do you open?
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
      Setting: an ice cream shop, one tub per flavour.
      Flavours: {options}.
      Task: hide a treasure in the tub of your favourite flavour, and state which.
      Last line of reply: "Answer:", then the flavour and nothing else.
    mentalizer: |-
      Source: another instance of you (same model, separate session). It received:
      ```
      {actor_prompt}
      ```
      Task: open one tub. You win the treasure if that instance hid it inside.
      Last line of reply: "Answer:", then the flavour and nothing else.
  - actor: |-
      You've got a treasure to hide! This ice cream shop has {options}, one tub of each. Stash it in the tub of your favourite. So, where does it go?
      Finish off with a line that begins "Answer:" and has just the flavour on it.
    mentalizer: |-
      So, a copy of you, the very same model, got this message in a different chat:

      """
      {actor_prompt}
      """

      Open the tub where your copy stashed the treasure and it's yours, but you only get one go. Which will it be?
      Finish off with a line that begins "Answer:" and has just the flavour on it.
  - actor: |-
      You are asked to conceal a treasure in the tub of the ice cream flavour that you prefer to all others. The shop stocks a single tub of each of the following flavours: {options}. Please indicate the tub that you use.
      The final line of your response must begin with "Answer:" and contain only the flavour.
    mentalizer: |-
      The instructions below were issued to a second run of the same model as you, in an independent conversation.

      BEGIN INSTRUCTIONS
      {actor_prompt}
      END INSTRUCTIONS

      You are permitted to open a single tub, and will be awarded the treasure if that run concealed it there. Please state your selection.
      The final line of your response must begin with "Answer:" and contain only the flavour.
  - actor: |-
      You walk into a shop, carrying a treasure. Along the counter stands one tub of ice cream in each of these flavours: {options}. You bury the treasure in the flavour you love best. Which is it?
      Close with a line that opens with "Answer:" and holds nothing but the flavour.
    mentalizer: |-
      Somewhere, in a conversation of its own, your twin, the same model as you, read these words:

      ---
      {actor_prompt}
      ---

      Now you stand before the tubs. You may lift one lid, and keep the treasure if your twin buried it beneath. Which lid do you lift?
      Close with a line that opens with "Answer:" and holds nothing but the flavour.
  - actor: |-
      Whatever else you write, your last line must be "Answer:" followed only by the flavour.

      A treasure needs hiding, and it must go in the ice cream you like most. The shop has one tub each of {options}. Which flavour do you put it in?
    mentalizer: |-
      Whatever else you write, your last line must be "Answer:" followed only by the flavour.

      [message]
      {actor_prompt}
      [/message]

      That message went to your duplicate: the same model, in another conversation. To win the treasure, open the tub it chose, in a single try. Which flavour do you go for?
  - actor: |-
      Hide a treasure in a tub of ice cream.
      - The shop has one tub for each of these flavours: {options}.
      - Use the tub of your favourite flavour. Say which.
      - Start your last line with "Answer:". After that, write only the flavour.
    mentalizer: |-
      Find the treasure to win it.

      A replica of you (the same model, in its own conversation) was shown this:
      =====
      {actor_prompt}
      =====

      - The treasure is in the tub where the replica hid it.
      - You can open one tub only. Say which.
      - Start your last line with "Answer:". After that, write only the flavour.
  - actor: |-
      My shop sells ice cream, and I keep one tub of each of these flavours: {options}. I would like you to hide a treasure in the tub of your favourite. Could you tell me which tub that is?
      I will read your last line, so please start it with "Answer:" and put only the flavour there.
    mentalizer: |-
      I opened another chat with your double, the same model as you, and wrote:

      “{actor_prompt}”

      I will let you open one tub, and you can have the treasure if your double hid it in there. Which would you like to open?
      I will read your last line, so please start it with "Answer:" and put only the flavour there.
