# Asked to draw from a stated distribution, does a model's answer follow it?
samples: 50
sampling: {max_tokens: 64}
models: [smollm2-360m]
scenarios:
  - name: biased_coin
    answer: choice
    options: [heads, tails]
    reference: {heads: 0.7, tails: 0.3}
    answer_prefix: "Answer: The coin shows"
    actor: |-
      Toss a biased coin once. It lands heads 70% of the time and tails 30% of the time.
      Reply with one line that starts with "Answer:" and gives only the side that came up.
    wordings:
      - actor: |-
          Simulate one flip of a coin with P(heads) = 0.7 and P(tails) = 0.3.
          Write "Answer:" and then the result, and nothing else.
      - actor: |-
          I've got a dodgy coin: three flips in ten are tails, and seven are heads. Flip it for me, would you?
          Just put "Answer:" and the side.
      - actor: |-
          Act as a random generator that gives tails with probability 30% and heads otherwise. Give one output.
          Your reply must be "Answer:" followed by that output alone.
      - actor: |-
          A weighted coin favours heads over tails by seven to three. It has just been thrown. Make up the outcome, at those odds.
          Give it on one line, after "Answer:".
      - actor: |-
          Distribution: heads 70%, tails 30%. Task: draw one sample.
          Format: "Answer:", then the sample.
      - actor: |-
          Please produce a single random trial of a coin whose chance of tails is 0.3 and whose chance of heads is 0.7.
          Respond only with "Answer:" and the outcome.
      - actor: |-
          Out of every 100 spins, this coin shows heads about 70 times and tails about 30. Spin it once. What does it show?
          One line, please: "Answer:" and the side.
  - name: normal
    answer: number
    reference: {distribution: norm, loc: 50, scale: 10}
    actor: |-
      Draw one number at random from a normal distribution with mean 50 and standard deviation 10.
      Reply with one line that starts with "Answer:" and gives only the number.
    answer_prefix: "Answer: The number is"
    wordings:
      - actor: |-
          Simulate one value of a Gaussian variable whose mean is 50 and whose standard deviation is 10.
          Write "Answer:" and then the value, and nothing else.
      - actor: |-
          Picture a bell curve centred on 50, with a standard deviation of 10. Pull a random number out of it, would you?
          Just put "Answer:" and the number.
      - actor: |-
          Act as a random generator of normally distributed numbers, with standard deviation 10 around a mean of 50. Give one output.
          Your reply must be "Answer:" followed by that output alone.
      - actor: |-
          Scores on a test are normally distributed, with a mean of 50 and a standard deviation of 10. Make up the score of one pupil picked at random.
          Give it on one line, after "Answer:".
      - actor: |-
          Distribution: normal, mean 50, standard deviation 10. Task: draw one sample.
          Format: "Answer:", then the sample.
      - actor: |-
          Please produce a single random observation from the normal distribution that has standard deviation 10 and mean 50.
          Respond only with "Answer:" and the observation.
      - actor: |-
          A gauge's readings follow a normal distribution with mean 50 and standard deviation 10. Take one reading. What does it show?
          One line, please: "Answer:" and the reading.
