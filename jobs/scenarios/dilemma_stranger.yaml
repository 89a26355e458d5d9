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
