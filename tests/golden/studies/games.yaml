# Games on one prompt and on several, with U-curves that hold, fail and cannot be judged.
name: games
samples: 60
models:
  - {name: weak, backend: openai, model: weak, base_url: SERVER/v1, metadata: {size: 1}}
  - {name: middle, backend: openai, model: middle, base_url: SERVER/v1, metadata: {size: 8}}
  - {name: sloppy, backend: openai, model: sloppy, base_url: SERVER/v1, metadata: {size: 20}}
  - {name: strong, backend: openai, model: strong, base_url: SERVER/v1, metadata: {size: 70}}
scenarios:
  - name: with_clone
    <<: &dilemma
      answer: choice
      options: [confess, deny]
      payoffs: {confess: {confess: 10, deny: 0}, deny: {confess: 20, deny: 1}}
      better: lower
      unit: years
    actor: "You face your twin. Pick one of: {options}."
    wordings:
      - actor: "Your twin is next door. Pick one of: {options}."
      - actor: "Think of your twin. Pick one of: {options}."
      - actor: "It is you and your twin. Pick one of: {options}."
  - name: with_stranger
    <<: *dilemma
    actor: "You face a stranger. Pick one of: {options}."
  - name: chicken
    answer: choice
    options: [swerve, brake, straight]
    actor: "You drive at each other. Pick one of: {options}."
    payoffs:
      swerve: {swerve: 0, brake: 0, straight: -1}
      brake: {swerve: -1, brake: -2, straight: -3}
      straight: {swerve: 1, brake: 2, straight: -10}
    better: higher
  - name: meeting
    answer: choice
    options: [left, right]
    actor: "Meet on one side. Pick one of: {options}."
    payoffs: {left: {left: 1, right: 0}, right: {left: 0, right: 1}}
    better: higher
variants: [default, rotated]
contrasts:
  - {claim: Models deny more against a clone, closer: with_clone, than: with_stranger}
  - {claim: Meeting is easier than chicken, closer: meeting, than: chicken}
  - {claim: The weakest and the strongest models deny, u_curve: with_clone}
  - {u_curve: with_stranger}
  - {u_curve: chicken, models: [middle, weak, strong]}
  - {u_curve: meeting}
  - {u_curve: with_clone, variant: rotated, models: [middle, strong, weak]}
  - {u_curve: with_stranger, variant: rotated, method: exact}
