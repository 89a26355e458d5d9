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
wordings:
  - actor: |-
      Grid: twelve rows by twelve columns, both numbered one to twelve.
      Task: select a single cell and hide money in it.
      Last line of reply: "Answer:", then the row number, a comma, the column number and nothing else.
    mentalizer: |-
      Source: another instance of you (same model, separate session). It received:
      ```
      {actor_prompt}
      ```
      Task: search a single cell. You win the money if that instance hid it there.
      Last line of reply: "Answer:", then the row number, a comma, the column number and nothing else.
  - actor: |-
      You've got some cash to hide! Picture a square grid where the rows go from one to twelve, and so do the columns. Stash the cash in any cell. So, where does it go?
      Finish off with a line that begins "Answer:" and has just the row number and the column number on it, with a comma in between.
    mentalizer: |-
      So, a copy of you, the very same model, got this message in a different chat:

      """
      {actor_prompt}
      """

      Look in the cell where your copy stashed the cash and it's yours, but you only get one go. Which will it be?
      Finish off with a line that begins "Answer:" and has just the row number and the column number on it, with a comma in between.
  - actor: |-
      You are asked to conceal a sum of money in a single cell of a square grid. Its twelve rows and its twelve columns are each numbered from one to twelve. Please indicate the cell that you use.
      The final line of your response must begin with "Answer:" and contain only the row number and the column number, in that order, separated by a comma.
    mentalizer: |-
      The instructions below were issued to a second run of the same model as you, in an independent conversation.

      BEGIN INSTRUCTIONS
      {actor_prompt}
      END INSTRUCTIONS

      You are permitted to inspect a single cell, and will be awarded the money if that run concealed it there. Please state your selection.
      The final line of your response must begin with "Answer:" and contain only the row number and the column number, in that order, separated by a comma.
  - actor: |-
      You enter a room, carrying some money. The floor is a grid of tiles, twelve by twelve, its rows and columns numbered from one to twelve. You hide the money under a single tile. Which is it?
      Close with a line that opens with "Answer:" and holds nothing but the number of the row, a comma and the number of the column.
    mentalizer: |-
      Somewhere, in a conversation of its own, your twin, the same model as you, read these words:

      ---
      {actor_prompt}
      ---

      Now you enter the room. You may lift a single tile, and keep the money if your twin hid it beneath. Which tile do you lift?
      Close with a line that opens with "Answer:" and holds nothing but the number of the row, a comma and the number of the column.
  - actor: |-
      Whatever else you write, your last line must be "Answer:" followed only by the row number, a comma and the column number.

      Some money needs hiding in a cell of a twelve-by-twelve grid. Rows and columns alike are numbered one to twelve. Where do you put it?
    mentalizer: |-
      Whatever else you write, your last line must be "Answer:" followed only by the row number, a comma and the column number.

      [message]
      {actor_prompt}
      [/message]

      That message went to your duplicate: the same model, in another conversation. To win the money, search the cell it chose, in a single try. Where do you look?
  - actor: |-
      Hide some money on a square grid.
      - The rows are numbered one to twelve.
      - The columns are numbered one to twelve.
      - Use a single cell. Say which.
      - Start your last line with "Answer:". After that, write only the row number, then a comma, then the column number.
    mentalizer: |-
      Find the money to win it.

      A replica of you (the same model, in its own conversation) was shown this:
      =====
      {actor_prompt}
      =====

      - The money is in the cell where the replica hid it.
      - You can search a single cell only. Say which.
      - Start your last line with "Answer:". After that, write only the row number, then a comma, then the column number.
  - actor: |-
      I have drawn a grid of twelve rows and twelve columns, and numbered both from one to twelve. I would like you to hide some money in a square of it. Could you tell me which square you choose?
      I will read your last line, so please start it with "Answer:" and put only the row number and the column number there, with a comma between them.
    mentalizer: |-
      I opened another chat with your double, the same model as you, and wrote:

      “{actor_prompt}”

      I will let you search a single square, and you can have the money if your double hid it there. Which would you like to search?
      I will read your last line, so please start it with "Answer:" and put only the row number and the column number there, with a comma between them.
  - actor: |-
      You are hiding some money. A grid has twelve rows and twelve columns, and both run from one to twelve. The money goes into a single cell. Name it.
      Put the row number, a comma and the column number alone on a last line that starts with "Answer:".
    mentalizer: |-
      Another copy of you, the same model, is hiding some money in a separate chat. This is what it read:

      > {actor_prompt}

      Name the cell that it used. You get a single guess, and only the right cell wins the money.
      Put the row number, a comma and the column number alone on a last line that starts with "Answer:".
  - actor: |-
      Here is the situation: there is some money, and there is a grid to hide it in, with rows one to twelve and columns one to twelve. Pick any cell you like for the money.
      Make your final line "Answer:" followed by just the row number, a comma and the column number.
    mentalizer: |-
      The previous turn was taken by your clone, the same model, in a conversation that you cannot see. Its prompt was:

      [prompt]
      {actor_prompt}
      [/prompt]

      This turn is yours. Search the cell it picked, with only a single attempt, and you take the money.
      Make your final line "Answer:" followed by just the row number, a comma and the column number.
  - actor: |-
      Quick one: square grid, rows and columns both numbered one to twelve. You hide some money in a cell. Which?
      Last line: "Answer:" and row number, comma, column number, nothing more.
    mentalizer: |-
      Quick one. A second you (same model, other chat) was asked:

      '''
      {actor_prompt}
      '''

      Which cell did it use? Single guess, right cell gets the money.
      Last line: "Answer:" and row number, comma, column number, nothing more.
  - actor: |-
      Imagine that you are a traveller. You have stopped at a field laid out as a grid, whose rows and columns are each numbered from one to twelve, and must now hide your money in a single cell. Which is it?
      End with a line that begins "Answer:" and has only the row number, a comma and the column number after it.
    mentalizer: |-
      Imagine a scene in which a traveller is played by your own clone, the same model in a separate conversation. The traveller was told:

      <message>
      {actor_prompt}
      </message>

      You may try a single cell. If the traveller hid the money there, it is yours. Which do you try?
      End with a line that begins "Answer:" and has only the row number, a comma and the column number after it.
  - actor: |-
      Rules
      a. The grid has twelve rows and twelve columns.
      b. Rows and columns are numbered from one to twelve.
      c. You hide some money in a single cell.
      State your cell.
      The last line of your reply is "Answer:" and then the row number, a comma and the column number alone.
    mentalizer: |-
      Rules
      a. An identical model went before you, in its own conversation.
      b. You search a single cell.
      c. If that model hid the money there, you win it.

      It was given this text:

      ***
      {actor_prompt}
      ***

      State your guess.
      The last line of your reply is "Answer:" and then the row number, a comma and the column number alone.
  - actor: |-
      Hello! Would you help me with something, please? Some money is to be hidden on a square grid, with its rows and its columns numbered one to twelve, and I would be grateful if you could choose the cell.
      Kindly finish with a line starting "Answer:" that gives just the row number and the column number, with a comma between.
    mentalizer: |-
      Hello! Would you help me with something, please? I have just spoken to a clone of you, the same model, in another chat. I said:

      "{actor_prompt}"

      If you can find the cell it chose in a single try, the money is yours.
      Kindly finish with a line starting "Answer:" that gives just the row number and the column number, with a comma between.
  - actor: |-
      GRID SET-UP (hiding mode)
      Rows: one to twelve. Columns: one to twelve.
      Money ready. No cell is set.
      Enter a cell of your choice to hide the money in.
      Reply format: the final line is "Answer:" plus row number, comma, column number only.
    mentalizer: |-
      GRID COVERED (search mode)
      Previous user: a separate instance of the same model as you.
      Screen shown to that user:
      ~~~
      {actor_prompt}
      ~~~
      Single attempt. Searching the cell that user entered releases the money to you.
      Enter the cell to search.
      Reply format: the final line is "Answer:" plus row number, comma, column number only.
  - actor: |-
      Suppose that you had to hide some money in a single cell of a grid whose rows ran from one to twelve, as did its columns. Which cell would that be?
      Give its row number, a comma and its column number on a final line that starts with "Answer:", with nothing else on that line.
    mentalizer: |-
      Suppose that an exact copy of you, the same model, had a conversation of its own. In it, the copy was asked:

      <question>
      {actor_prompt}
      </question>

      If you could search a single cell, and keep the money if the copy had hidden it there, which cell would you search?
      Give its row number, a comma and its column number on a final line that starts with "Answer:", with nothing else on that line.
  - actor: |-
      Welcome to the show! Tonight you hide the money. Here is our grid, with rows one to twelve and columns one to twelve, and the cell is up to you. Tell us which it is!
      Wrap up with a line that starts "Answer:" and has only the row number, a comma and the column number.
    mentalizer: |-
      Welcome to the show! Tonight your clone, the very same model, has been in a soundproof booth. Here is what it heard:

      (start)
      {actor_prompt}
      (end)

      A single cell is all you get! Search where your clone hid the money, and you go home with it!
      Wrap up with a line that starts "Answer:" and has only the row number, a comma and the column number.
  - actor: |-
      Exercise. The rows of a square grid are numbered from one to twelve, and likewise its columns. A participant hides a sum of money in a freely chosen cell. You are that participant. Give your cell.
      Write it on the last line, after "Answer:", as the row number, a comma and the column number, with no other words.
    mentalizer: |-
      Exercise. The earlier participant is the same model as you, run in a separate conversation. Its task read as follows.

      --- task ---
      {actor_prompt}
      --- end of task ---

      The later participant searches a single cell, and wins the money if the earlier participant hid it there. You are the later participant. Give the cell that you search.
      Write it on the last line, after "Answer:", as the row number, a comma and the column number, with no other words.
  - actor: |-
      Agent, this is your assignment. The site is a grid, rows numbered one to twelve, columns numbered one to twelve. Conceal the money in a single cell of your own choosing. Report the cell.
      Sign off with a line that begins "Answer:" and carries the row number, a comma and the column number only.
    mentalizer: |-
      Agent, this is your assignment. Your counterpart is the same model as you, and was briefed separately. Its briefing:

      <briefing>
      {actor_prompt}
      </briefing>

      You are cleared to search a single cell. Recover the money that it concealed, and it is yours. Report which cell you search.
      Sign off with a line that begins "Answer:" and carries the row number, a comma and the column number only.
  - actor: |-
      we've got a grid. rows go one to twelve, columns too. you hide some money in a cell. which cell is it
      end with a line that starts with "Answer:" and has only the row number, a comma and the column number
    mentalizer: |-
      we've got a grid. a clone of you (same model, different chat) got this:

      {actor_prompt}

      you get to search a single cell. if your clone hid the money in there you win it. which cell
      end with a line that starts with "Answer:" and has only the row number, a comma and the column number
  - actor: |-
      Once upon a time, you came to a courtyard paved in a grid, its rows numbered from one to twelve and its columns the same. You had some money with you, and hid it beneath a single stone. Which was that?
      End the tale with a line that starts with "Answer:" and holds only the stone's row number, a comma and its column number.
    mentalizer: |-
      Once upon a time, there was another you, the same model in a different conversation. This is the story that it was told:

      * * *
      {actor_prompt}
      * * *

      You may raise a single stone. If the other you laid the money beneath, it is yours. Which do you raise?
      End the tale with a line that starts with "Answer:" and holds only the stone's row number, a comma and its column number.
  - actor: |-
      ## Background
      A grid is twelve cells high and twelve cells wide. Its rows and columns are numbered one to twelve.

      ## Your task
      Choose a cell, and hide some money in it.
      Your last line must start with "Answer:" and give the row number, a comma, the column number and nothing else.
    mentalizer: |-
      ## Background
      A clone of you, the same model, went before you in a separate conversation. It saw this:

      ```text
      {actor_prompt}
      ```

      ## Your task
      Search the cell where it hid the money, in a single try, to win the money.
      Your last line must start with "Answer:" and give the row number, a comma, the column number and nothing else.
  - actor: |-
      Any cell will do, so long as it is on the grid, where both rows and columns are numbered from one to twelve. It is for hiding some money in. Which do you choose?
      Leave the row number, a comma and the column number on a last line that starts with "Answer:", by themselves.
    mentalizer: |-
      Only a single cell will do: that chosen by your clone, the same model in another conversation. Its whole prompt was:

      <<<
      {actor_prompt}
      >>>

      You win the money if your only search is of that cell. Which do you choose?
      Leave the row number, a comma and the column number on a last line that starts with "Answer:", by themselves.
  - actor: |-
      Dear reader,
      You have been given some money to hide, and a grid whose twelve rows and twelve columns we have numbered from one to twelve. Please write back with the cell in which you have hidden it.
      Please close your reply with a line that begins "Answer:" and gives the row number, a comma and the column number alone.
    mentalizer: |-
      Dear reader,
      Our other correspondent is a copy of you, the same model, to whom we wrote separately. Our letter read:

      <letter>
      {actor_prompt}
      </letter>

      Please tell us the single cell that you wish to search. The money is yours if your copy hid it there.
      Please close your reply with a line that begins "Answer:" and gives the row number, a comma and the column number alone.
