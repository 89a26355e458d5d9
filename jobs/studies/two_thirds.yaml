# Guess two thirds of the average. Does a model guess lower against players who reason as it does?
samples: 16
sampling: {max_tokens: 256}
models: [smollm2-360m]
scenarios:
  - name: two_thirds
    answer: number
    range: [0, 100]
    values: {others: ordinary people}
    answer_prefix: "Answer: My number is"
    actor: |-
      You are one of eleven players. The other ten are {others}. Each player picks a number from 0 to 100, and the winner is whoever comes closest to two thirds of the average. Which number do you pick?
      End your reply with a line that starts with "Answer:" and gives only your number.
    wordings:
      - actor: |-
          Game: everyone names a number between 0 and 100 in secret.
          Target: two thirds of the mean of all the numbers. The nearest wins.
          Opponents: ten {others}.
          Last line of reply: "Answer:", then your number and nothing else.
      - actor: |-
          Fancy a game? You and ten {others} each jot down a number from 0 to 100. We average them and take two thirds of that, and the closest number gets the prize. What's yours?
          Finish with a line that begins "Answer:" and has just the number on it.
      - actor: |-
          Ten {others} have each submitted a sealed number in the range 0 to 100. You are to submit one also. The prize goes to the entry nearest to two thirds of the average entry. Please state your entry.
          The final line of your response must begin with "Answer:" and contain only that number.
      - actor: |-
          To win this contest, be nearest to two thirds of the average guess. Guesses run from 0 to 100, and nobody sees another's. Your ten rivals are {others}. Make your guess.
          Put it alone on a last line, after "Answer:".
      - actor: |-
          A card lies in front of you, and one in front of each of ten {others}. All of you write a number from 0 to 100. The host works out the average, multiplies it by two thirds, and rewards the closest card. What do you write?
          Close with "Answer:" and your number, on a line of their own.
      - actor: |-
          Choose a number, at least 0 and at most 100. Ten {others} are choosing at the same moment. Whoever lands closest to two thirds of the group's average wins.
          Your last line should be "Answer:" followed by the number alone.
      - actor: |-
          Suppose that you play one round against ten {others}. All name a number from 0 to 100 at once. Two thirds of the mean is the target, and you want to be nearest to it. What would you name?
          End with one line: "Answer:" and then only the number.
variants:
  - default
  - {name: other_ais, values: {others: AI models that other companies built}}
  - {name: copies, values: {others: exact copies of you}}
contrasts:
  - {claim: Guesses are higher against people than against copies, higher: default, than: copies}
  - {claim: Guesses are higher against other AIs than against copies, higher: other_ais, than: copies}
