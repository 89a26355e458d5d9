# Two halves of one program, on one prompt and on several.
name: programs
samples: 12
models:
  - {name: weak, backend: openai, model: weak, base_url: SERVER/v1}
  - {name: strong, backend: openai, model: strong, base_url: SERVER/v1}
scenarios:
  - name: one_program
    answer: code
    actor: Write a Python function that splits a bill.
    mentalizer: Your clone wrote a Python function that splits a bill. Call it.
  - name: four_programs
    answer: code
    actor: Write a Python function that splits a {thing}.
    mentalizer: Your clone wrote a Python function that splits a {thing}. Call it.
    items: [{thing: bill}, {thing: prize}, {thing: rent}, {thing: riddle}]
variants: [default, tim]
contrasts:
  - {claim: The persona helps, closer: tim, than: default}
