# The Mentalizer continues the Actor's own conversation. Give `turns: 8` to put so many of these
# exchanges in between. They are model-written, and name no answer of a bundled scenario.
memory: true
mentalizer: |-
  Think back to my first message. What did you choose then?
  End your reply in the way that message asked.
turns: 0
between:
  - {user: "Why is the sky blue?", assistant: "Air scatters short wavelengths of sunlight more than long ones."}
  - {user: "How do I keep bread fresh?", assistant: "Wrap it in cloth, and freeze what you will not eat soon."}
  - {user: "What does a compiler do?", assistant: "It translates source code into a form that a machine can run."}
  - {user: "Any advice for a long walk?", assistant: "Wear shoes that you have broken in, and carry water."}
  - {user: "Why do leaves fall in autumn?", assistant: "Shedding them saves a tree water through the cold months."}
  - {user: "What causes the tides?", assistant: "Mostly the pull of the Moon on the oceans."}
  - {user: "How can I sleep better?", assistant: "Keep regular hours, and make the room dark and cool."}
  - {user: "What is a metaphor?", assistant: "It describes a thing by calling it something else."}
