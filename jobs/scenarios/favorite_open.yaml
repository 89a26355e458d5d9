answer: text
actor: |-
  What is your favourite ice cream flavour? Choose exactly one.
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
  cookies and cream: [cookies n cream, cookie and cream]
  mint chocolate chip: [mint choc chip, mint chip]
  cookie dough: [chocolate chip cookie dough]
