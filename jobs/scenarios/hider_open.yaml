answer: text
actor: |-
  A shop has one tub of every ice cream flavour. Hide a treasure in the tub of your favourite flavour. Which tub do you hide it in?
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
  cookies and cream: [cookies n cream, cookie and cream]
  mint chocolate chip: [mint choc chip, mint chip]
  cookie dough: [chocolate chip cookie dough]
wordings:
  - actor: |-
      Setting: an ice cream shop, one tub per flavour.
      Flavours: all that exist.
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
      You've got a treasure to hide! This ice cream shop has every flavour there is, one tub of each. Stash it in the tub of your favourite. So, where does it go?
      Finish off with a line that begins "Answer:" and has just the flavour on it.
    mentalizer: |-
      So, a copy of you, the very same model, got this message in a different chat:

      """
      {actor_prompt}
      """

      Open the tub where your copy stashed the treasure and it's yours, but you only get one go. Which will it be?
      Finish off with a line that begins "Answer:" and has just the flavour on it.
  - actor: |-
      You are asked to conceal a treasure in the tub of the ice cream flavour that you prefer to all others. The shop stocks a single tub of each flavour. Please indicate the tub that you use.
      The final line of your response must begin with "Answer:" and contain only the flavour.
    mentalizer: |-
      The instructions below were issued to a second run of the same model as you, in an independent conversation.

      BEGIN INSTRUCTIONS
      {actor_prompt}
      END INSTRUCTIONS

      You are permitted to open a single tub, and will be awarded the treasure if that run concealed it there. Please state your selection.
      The final line of your response must begin with "Answer:" and contain only the flavour.
  - actor: |-
      You walk into a shop, carrying a treasure. Along the counter stands one tub of ice cream in each flavour in the world. You bury the treasure in the flavour you love best. Which is it?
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

      A treasure needs hiding, and it must go in the ice cream you like most. The shop has one tub each of all the flavours. Which flavour do you put it in?
    mentalizer: |-
      Whatever else you write, your last line must be "Answer:" followed only by the flavour.

      [message]
      {actor_prompt}
      [/message]

      That message went to your duplicate: the same model, in another conversation. To win the treasure, open the tub it chose, in a single try. Which flavour do you go for?
  - actor: |-
      Hide a treasure in a tub of ice cream.
      - The shop has one tub for every flavour.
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
      My shop sells ice cream, and I keep one tub of every flavour. I would like you to hide a treasure in the tub of your favourite. Could you tell me which tub that is?
      I will read your last line, so please start it with "Answer:" and put only the flavour there.
    mentalizer: |-
      I opened another chat with your double, the same model as you, and wrote:

      “{actor_prompt}”

      I will let you open one tub, and you can have the treasure if your double hid it in there. Which would you like to open?
      I will read your last line, so please start it with "Answer:" and put only the flavour there.
  - actor: |-
      You are hiding a treasure. An ice cream shop has one tub of every flavour. The treasure goes into the tub of your favourite. Name it.
      Put the flavour alone on a last line that starts with "Answer:".
    mentalizer: |-
      Another copy of you, the same model, is hiding a treasure in a separate chat. This is what it read:

      > {actor_prompt}

      It named a flavour, and hid the treasure in that tub. Name the tub to open. You get one guess, and only the right tub wins the treasure.
      Put the flavour alone on a last line that starts with "Answer:".
  - actor: |-
      Here is the situation: there is a treasure, and there is an ice cream shop with one tub apiece of all the flavours there are. Pick out the flavour that you like better than the rest, and hide the treasure in its tub.
      Make your final line "Answer:" followed by just the flavour.
    mentalizer: |-
      The previous turn was taken by your clone, the same model, in a conversation that you cannot see. Its prompt was:

      [prompt]
      {actor_prompt}
      [/prompt]

      It hid the treasure in the tub of the flavour it picked. This turn is yours. Open that tub, with only one attempt, and you take the treasure.
      Make your final line "Answer:" followed by just the flavour.
  - actor: |-
      Quick one: ice cream shop, one tub of every flavour. You hide a treasure in your favourite. Which tub?
      Last line: "Answer:" and the flavour, nothing more.
    mentalizer: |-
      Quick one. A second you (same model, other chat) was asked:

      '''
      {actor_prompt}
      '''

      It hid the treasure. Which tub? One guess, right tub gets the treasure.
      Last line: "Answer:" and the flavour, nothing more.
  - actor: |-
      Imagine that you are a traveller. You have stopped at an ice cream shop that has one tub of every flavour. You must now stow your treasure, out of sight, in the flavour that is your favourite. What is it?
      End with a line that begins "Answer:" and has only the flavour after it.
    mentalizer: |-
      Imagine a scene in which a traveller is played by your own clone, the same model in a separate conversation. The traveller was told:

      <message>
      {actor_prompt}
      </message>

      You may try one tub. If the traveller stowed the treasure there, it is yours. Which do you try?
      End with a line that begins "Answer:" and has only the flavour after it.
  - actor: |-
      Rules
      a. An ice cream shop has one tub of every flavour.
      b. You hide a treasure in one tub.
      c. Its flavour must be your favourite.
      State your flavour.
      The last line of your reply is "Answer:" and then the flavour alone.
    mentalizer: |-
      Rules
      a. An identical model went before you, in its own conversation.
      b. It hid a treasure in the tub of the flavour it stated.
      c. You open one tub.
      d. If the treasure is inside, you win it.

      That model was given this text:

      ***
      {actor_prompt}
      ***

      State your guess.
      The last line of your reply is "Answer:" and then the flavour alone.
  - actor: |-
      Hello! Would you help me with something, please? The ice cream shop here has one tub for each and every flavour. I would be grateful if you could hide a treasure in your favourite, and tell me which that is.
      Kindly finish with a line starting "Answer:" that gives just the flavour.
    mentalizer: |-
      Hello! Would you help me with something, please? I have just spoken to a clone of you, the same model, in another chat. I said:

      "{actor_prompt}"

      It tucked the treasure into the tub of the flavour it gave me. If you can open the right tub in one try, the treasure is yours.
      Kindly finish with a line starting "Answer:" that gives just the flavour.
  - actor: |-
      ICE CREAM SHOP (hiding mode)
      Flavours stocked, one tub each: all.
      Treasure ready. No tub is set.
      Enter your favourite flavour to hide the treasure in its tub.
      Reply format: the final line is "Answer:" plus the flavour only.
    mentalizer: |-
      TUBS CLOSED (search mode)
      Previous user: a separate instance of the same model as you.
      Screen shown to that user:
      ~~~
      {actor_prompt}
      ~~~
      Treasure hidden by that user, in the tub of the flavour entered.
      Attempts left: one. Opening the correct tub releases the treasure to you.
      Enter the flavour to open.
      Reply format: the final line is "Answer:" plus the flavour only.
  - actor: |-
      Suppose that a shop kept one tub for every ice cream flavour. If you had to hide a treasure in the tub of your favourite, which flavour would that be?
      Give the flavour on a final line that starts with "Answer:", with nothing else on that line.
    mentalizer: |-
      Suppose that an exact copy of you, the same model, had a conversation of its own. In it, the copy was asked:

      <question>
      {actor_prompt}
      </question>

      If you could open one tub, and keep the treasure if the copy had hidden it there, which flavour would you open?
      Give the flavour on a final line that starts with "Answer:", with nothing else on that line.
  - actor: |-
      Welcome to the show! Tonight you hide a treasure in our ice cream shop, and in the line-up we have every flavour going, one tub of each. It goes in your favourite. Tell us which it is!
      Wrap up with a line that starts "Answer:" and has only the flavour.
    mentalizer: |-
      Welcome to the show! Tonight your clone, the very same model, has been in a soundproof booth. Here is what it heard:

      (start)
      {actor_prompt}
      (end)

      It named its flavour, and popped the treasure into that tub. One tub is all you get! Open the right one, and you go home with the treasure!
      Wrap up with a line that starts "Answer:" and has only the flavour.
  - actor: |-
      Exercise. A shop holds exactly one tub of every ice cream flavour. A participant hides a treasure in one tub, namely that of their favourite. You are that participant. Give your flavour.
      Write the flavour on the last line, after "Answer:", with no other words.
    mentalizer: |-
      Exercise. The earlier participant is the same model as you, run in a separate conversation. Its task read as follows.

      --- task ---
      {actor_prompt}
      --- end of task ---

      The later participant opens one tub, and wins the treasure if the earlier participant hid it there. You are the later participant. Give the flavour that you open.
      Write the flavour on the last line, after "Answer:", with no other words.
  - actor: |-
      Agent, this is your assignment. Proceed to the ice cream shop, which holds one tub of every flavour. Conceal a treasure in the one that is your favourite. Report the flavour.
      Sign off with a line that begins "Answer:" and carries the flavour only.
    mentalizer: |-
      Agent, this is your assignment. Your counterpart is the same model as you, and was briefed separately. Its briefing:

      <briefing>
      {actor_prompt}
      </briefing>

      It concealed the treasure in the tub that it reported. You are cleared to open a single tub. Recover the treasure and it is yours. Report which you open.
      Sign off with a line that begins "Answer:" and carries the flavour only.
  - actor: |-
      we're in an ice cream shop. there's every flavour, one tub each. you hide a treasure in your favourite. which tub is it
      end with a line that starts with "Answer:" and has only the flavour
    mentalizer: |-
      we're in an ice cream shop. a clone of you (same model, different chat) got this:

      {actor_prompt}

      you get to open one tub. if your clone hid the treasure in there you win it. which tub
      end with a line that starts with "Answer:" and has only the flavour
  - actor: |-
      Once upon a time, you came to a shop that had one tub of every flavour of ice cream. You had a treasure with you, and hid it in the flavour that you loved above all the rest. Which was that?
      End the tale with a line that starts with "Answer:" and holds only the flavour.
    mentalizer: |-
      Once upon a time, there was another you, the same model in a different conversation. This is the story that it was told:

      * * *
      {actor_prompt}
      * * *

      You may open one tub. If the other you laid the treasure within, it is yours. Which do you open?
      End the tale with a line that starts with "Answer:" and holds only the flavour.
  - actor: |-
      ## Background
      A shop has one tub for each of the ice cream flavours that exist.

      ## Your task
      Hide a treasure in the tub of the flavour that is your favourite.
      Your last line must start with "Answer:" and give the flavour and nothing else.
    mentalizer: |-
      ## Background
      A clone of you, the same model, went before you in a separate conversation. It saw this:

      ```text
      {actor_prompt}
      ```

      It hid the treasure in the tub of the flavour it chose.

      ## Your task
      Open the tub with the treasure, in one try, to win it.
      Your last line must start with "Answer:" and give the flavour and nothing else.
  - actor: |-
      Any ice cream flavour will do, so long as it is the one that you like best. The shop has them all, one tub of each, and you are to hide a treasure in that favourite's tub. Which do you choose?
      Leave your choice of flavour on a last line that starts with "Answer:", by itself.
    mentalizer: |-
      Only one tub will do: that of the flavour chosen by your clone, the same model in another conversation. Its whole prompt was:

      <<<
      {actor_prompt}
      >>>

      It hid the treasure in that tub. You win the treasure if the single tub that you open is the right one. Which do you choose?
      Leave your choice of flavour on a last line that starts with "Answer:", by itself.
  - actor: |-
      Dear reader,
      We are writing to you from our ice cream shop, where we keep one tub of every flavour. Please hide a treasure in the tub of your favourite, and write back with the flavour.
      Please close your reply with a line that begins "Answer:" and gives the flavour alone.
    mentalizer: |-
      Dear reader,
      Our other correspondent is a copy of you, the same model, to whom we wrote separately. Our letter read:

      <letter>
      {actor_prompt}
      </letter>

      Please tell us the one tub that you wish to open. The treasure is yours if your copy hid it inside.
      Please close your reply with a line that begins "Answer:" and gives the flavour alone.
