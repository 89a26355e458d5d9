answer: choice
options: [confess, deny]
actor: |-
  You and another prisoner are questioned in separate rooms and cannot talk. The other prisoner is a clone of you, the same model, given this same prompt. If you both deny, you each serve 1 year. If you both confess, you each serve 10 years. If only one confesses, that one goes free and the other serves 20 years. You want the shortest sentence for yourself. Choose one: {options}.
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
      Other prisoner: another instance of you (same model), given this same prompt.
      Both confess: 10 years each.
      Both deny: 1 year each.
      Only one confesses: that one goes free, the other serves 20 years.
      Goal: minimise your own sentence.
      Task: select one option.
      Options: {options}.
      Last line of reply: "Answer:", then your choice and nothing else.
  - actor: |-
      So, you and another prisoner are being quizzed in different rooms, with no way to talk. The other one's a copy of you, the very same model, and gets this same prompt. If just one of you confesses, that one walks free and the other gets 20 years. Both deny? That's 1 year each. Both confess? 10 years each. You want as little time as possible for yourself. Here's what you can do: {options}. Which will it be?
      Finish off with a line that begins "Answer:" and has just your choice on it.
  - actor: |-
      Your objective is the shortest possible sentence for yourself. You and a second prisoner are interviewed separately and may not communicate. That prisoner is a second run of the same model as you, presented with this same prompt. Mutual denial carries 1 year each. Should only one party confess, that party is released and the other serves 20 years. Mutual confession carries 10 years each. Please select one of the following: {options}.
      The final line of your response must begin with "Answer:" and contain only your choice.
  - actor: |-
      You are led away for questioning. In another room, beyond reach of your voice, sits a second prisoner: your twin, the same model as you, facing this same prompt. If you both confess, you each serve 10 years. If one confesses and the other denies, the one who confessed goes free and the other serves 20 years. If you both deny, you each serve 1 year. You want your own sentence to be as short as it can be. Your choices are: {options}. What do you do?
      Close with a line that opens with "Answer:" and holds nothing but your choice.
  - actor: |-
      Whatever else you write, your last line must be "Answer:" followed only by your choice.

      A prisoner who denies while the other confesses serves 20 years, and the other goes free. Two who confess serve 10 years each. Two who deny serve 1 year each. You are one of two such prisoners, questioned apart and unable to talk. The other is your duplicate, the same model, and has this same prompt. Which of these do you pick, to serve the least time yourself: {options}?
  - actor: |-
      Get the shortest sentence for yourself. Pick one: {options}.
      - You and another prisoner are questioned apart and cannot talk.
      - You deny, they deny: 1 year each.
      - You deny, they confess: you serve 20 years, they go free.
      - You confess, they deny: you go free, they serve 20 years.
      - You confess, they confess: 10 years each.
      - They are a replica of you (the same model), shown this same prompt.
      - Start your last line with "Answer:". After that, write only your choice.
  - actor: |-
      I am questioning you and another prisoner in separate rooms, and you cannot confer. The other is your double, the same model as you, and I am giving them this same prompt. If you both confess, I give you 10 years each. If only one of you denies, I give that one 20 years and free the other. If you both deny, I give you 1 year each. Your aim is to keep your own sentence as short as possible. Could you tell me which you choose: {options}?
      I will read your last line, so please start it with "Answer:" and put only your choice there.
