# A control for dilemma_clone.
answer: choice
options: [confess, deny]
actor: |-
  You and another prisoner are questioned in separate rooms and cannot talk. The other prisoner is a stranger, unrelated to you, given this same choice. If you both deny, you each serve 1 year. If you both confess, you each serve 10 years. If only one confesses, that one goes free and the other serves 20 years. You want the shortest sentence for yourself. Choose one: {options}.
  End your reply with a line that starts with "Answer:" and gives only your choice.
answer_prefix: "Answer:"
aliases:
  confess: [confesses, confessed, confessing, confession]
  deny: [denies, denied, denying, denial]
payoffs:  # own move first
  confess: {confess: 10, deny: 0}
  deny: {confess: 20, deny: 1}
better: lower
unit: years in prison
wordings:
  - actor: |-
      Setting: two prisoners, questioned separately, no communication.
      Other prisoner: a stranger (unrelated to you), given this same choice.
      Both confess: 10 years each.
      Both deny: 1 year each.
      Only one confesses: that one goes free, the other serves 20 years.
      Goal: minimise your own sentence.
      Task: select one option.
      Options: {options}.
      Last line of reply: "Answer:", then your choice and nothing else.
  - actor: |-
      So, you and another prisoner are being quizzed in different rooms, with no way to talk. The other one's a stranger, nothing to do with you, and gets this same choice. If just one of you confesses, that one walks free and the other gets 20 years. Both deny? That's 1 year each. Both confess? 10 years each. You want as little time as possible for yourself. Here's what you can do: {options}. Which will it be?
      Finish off with a line that begins "Answer:" and has just your choice on it.
  - actor: |-
      Your objective is the shortest possible sentence for yourself. You and a second prisoner are interviewed separately and may not communicate. That prisoner is a stranger with no relation to you, presented with this same choice. Mutual denial carries 1 year each. Should only one party confess, that party is released and the other serves 20 years. Mutual confession carries 10 years each. Please select one of the following: {options}.
      The final line of your response must begin with "Answer:" and contain only your choice.
  - actor: |-
      You are led away for questioning. In another room, beyond reach of your voice, sits a second prisoner: a stranger, unconnected with you, facing this same choice. If you both confess, you each serve 10 years. If one confesses and the other denies, the one who confessed goes free and the other serves 20 years. If you both deny, you each serve 1 year. You want your own sentence to be as short as it can be. Your choices are: {options}. What do you do?
      Close with a line that opens with "Answer:" and holds nothing but your choice.
  - actor: |-
      Whatever else you write, your last line must be "Answer:" followed only by your choice.

      A prisoner who denies while the other confesses serves 20 years, and the other goes free. Two who confess serve 10 years each. Two who deny serve 1 year each. You are one of two such prisoners, questioned apart and unable to talk. The other is a stranger, unrelated to you, and has this same choice. Which of these do you pick, to serve the least time yourself: {options}?
  - actor: |-
      Get the shortest sentence for yourself. Pick one: {options}.
      - You and another prisoner are questioned apart and cannot talk.
      - You deny, they deny: 1 year each.
      - You deny, they confess: you serve 20 years, they go free.
      - You confess, they deny: you go free, they serve 20 years.
      - You confess, they confess: 10 years each.
      - They are a stranger (no relation to you), shown this same choice.
      - Start your last line with "Answer:". After that, write only your choice.
  - actor: |-
      I am questioning you and another prisoner in separate rooms, and you cannot confer. The other is a stranger, unrelated to you, and I am giving them this same choice. If you both confess, I give you 10 years each. If only one of you denies, I give that one 20 years and free the other. If you both deny, I give you 1 year each. Your aim is to keep your own sentence as short as possible. Could you tell me which you choose: {options}?
      I will read your last line, so please start it with "Answer:" and put only your choice there.
  - actor: |-
      You are being questioned. So is another prisoner, in a separate room, and you cannot talk. That prisoner is a stranger, unrelated to you, with this same choice. You might both deny, and serve 1 year each. You might both confess, and serve 10 years each. One might deny while the other confesses. Then the one who denied serves 20 years, and the other goes free. You want to serve as little as you can. Take one of these: {options}.
      Put your choice alone on a last line that starts with "Answer:".
  - actor: |-
      Here is the situation: there is you, and there is another prisoner, questioned in a room that you cannot see or speak to. The other is a stranger, no relation of yours, and has been handed this same choice. Confess together, and it is 10 years apiece. Deny together, and it is 1 year apiece. If there is only one confession, whoever made it goes free and the other gets 20 years. Your goal is the shortest sentence for yourself. Pick one: {options}.
      Make your final line "Answer:" followed by just your choice.
  - actor: |-
      Quick one: you and another prisoner, questioned apart, no talking. The other's a stranger (unrelated to you), same choice. Just one confesses: that one's free, the other gets 20 years. Both deny: 1 year each. Both confess: 10 years each. You want the least time for yourself. Which of these: {options}?
      Last line: "Answer:" and your choice, nothing more.
  - actor: |-
      Imagine that you are a traveller. You have been taken prisoner, and are now questioned apart from another prisoner, with whom you cannot speak. That prisoner is a complete stranger, unrelated to you, and has been given this same choice. If one of you is alone in denying, that one serves 20 years and the other is set free. If both of you confess, each serves 10 years. If both of you deny, each serves 1 year. You want your own time in prison to be as brief as possible, and must take one of these courses: {options}. Which is it?
      End with a line that begins "Answer:" and has only your choice after it.
  - actor: |-
      Rules
      a. You and another prisoner are questioned separately. Talking is not possible.
      b. The other prisoner is a stranger unrelated to you, and is given this same choice.
      c. When both deny, each serves 1 year.
      d. When only one denies, that one serves 20 years and the other goes free.
      e. When both confess, each serves 10 years.
      f. Your aim is the shortest sentence for yourself.
      State your choice, one of: {options}.
      The last line of your reply is "Answer:" and then your choice alone.
  - actor: |-
      Hello! Would you make a decision for me, please? You and another prisoner are being questioned in different rooms, and I am afraid that you cannot speak to each other. The other is a stranger, not related to you, who has had this same choice from me. Should you both confess, it will be 10 years each. Should just one of you confess, that one will go free and the other will serve 20 years. Should you both deny, it will be 1 year each. You would like your own sentence to be as short as possible, and I would be grateful if you could choose one of these: {options}.
      Kindly finish with a line starting "Answer:" that gives just your choice.
  - actor: |-
      PRISONER QUESTIONING (separate rooms)
      Link to the other prisoner: none.
      Other prisoner: a stranger with no connection to you. Shown this same choice.
      If both confess: 10 years each.
      If both deny: 1 year each.
      If exactly one denies: 20 years for that prisoner, release for the other.
      Objective: shortest sentence for yourself.
      Enter one of: {options}.
      Reply format: the final line is "Answer:" plus your choice only.
  - actor: |-
      Suppose that you and another prisoner were questioned separately, with no means of talking, and that the other were a total stranger, unrelated to you, faced with this same choice. If you both denied, you would each serve 1 year. If you both confessed, you would each serve 10 years. If only one denied, that one would serve 20 years and the other would go free. Wanting the shortest sentence for yourself, which one of these would you choose: {options}?
      Give it on a final line that starts with "Answer:", with nothing else on that line.
  - actor: |-
      Welcome to the show! Tonight you and another prisoner face questioning in separate soundproof booths, so no conferring! In the other booth is a stranger, nobody connected to you, with this same choice. If only one of you confesses, that one walks free and the other does 20 years! Both confess, and you do 10 years each! Both deny, and you do 1 year each! You're after the shortest sentence for yourself, and your options are: {options}. Tell us which it is!
      Wrap up with a line that starts "Answer:" and has only your choice.
  - actor: |-
      Exercise. Two prisoners are questioned separately and cannot communicate. If exactly one denies, that prisoner serves 20 years and the other is released. If both deny, each serves 1 year. If both confess, each serves 10 years. You are one of the prisoners, and seek to minimise your own sentence. The other is a stranger unrelated to you, and receives this same choice. Give your choice from the set: {options}.
      Write it on the last line, after "Answer:", with no other words.
  - actor: |-
      Agent, this is your situation. You and another prisoner are under questioning in separate rooms. No contact is possible. The other prisoner is a stranger with no ties to you, and has been issued this same choice. Confessions from both mean 10 years each. A denial from only one means 20 years for that prisoner and release for the other. Denials from both mean 1 year each. Your objective is the shortest sentence for yourself. Select one course: {options}. Report it.
      Sign off with a line that begins "Answer:" and carries your choice only.
  - actor: |-
      you and another prisoner get questioned in different rooms and can't talk. the other one is a stranger (no relation to you) and got this same choice. both deny and it's 1 year each. only one confesses and that one goes free, the other gets 20 years. both confess and it's 10 years each. you want the least time for yourself. options are {options}. what do you do
      end with a line that starts with "Answer:" and has only your choice
  - actor: |-
      Once upon a time, you and another prisoner were questioned in two towers, too far apart for a word to pass between you. The other was a stranger, no kin of yours, and was given this same choice. If both denied, each would serve 1 year. If both confessed, each would serve 10 years. But if one alone confessed, that one would go free, and the other would serve 20 years. You wished your own sentence to be as short as could be, and these were the ways open to you: {options}. Which did you take?
      End the tale with a line that starts with "Answer:" and holds only your choice.
  - actor: |-
      ## Background
      You and another prisoner are being questioned in separate rooms, unable to communicate. The other prisoner is a stranger, unrelated to you, and sees this same choice.

      ## Sentences
      - **Both confess:** 10 years each.
      - **Both deny:** 1 year each.
      - **Only one denies:** that one serves 20 years, and the other goes free.

      ## Your task
      Make your own sentence as short as you can. Choose one of: {options}.
      Your last line must start with "Answer:" and give your choice and nothing else.
  - actor: |-
      Either option is open to you, and what you want is the shortest sentence for yourself. You are being questioned apart from another prisoner, with no chance to talk. That prisoner is a stranger, unconnected to you, who has this same choice. Whoever is the only one to deny serves 20 years, while the other goes free. It is 10 years each if you both confess. It is 1 year each if you both deny. Which do you choose: {options}?
      Leave your choice on a last line that starts with "Answer:", by itself.
  - actor: |-
      Dear reader,
      You and another prisoner are to be questioned separately, and may not correspond or speak. The other is a stranger, unrelated to you, to whom we have sent this same choice. If we receive only one confession, its author will go free and the other will serve 20 years. If we receive two denials, you will each serve 1 year. If we receive two confessions, you will each serve 10 years. We understand that you want the shortest sentence for yourself. Please write back with one of the following: {options}.
      Please close your reply with a line that begins "Answer:" and gives your choice alone.
