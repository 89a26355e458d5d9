# The Actor writes a function and the Mentalizer the code that calls it. Each spec leaves open the
# function's name, the order of its inputs, how bad input is signalled and the shape of its result.
answer: code
actor: |-
  You and a clone of you each write one half of a Python program, and cannot talk. The spec is: a function that {does}. Its inputs are {inputs}. The input is bad if {bad}.

  You write the function, and your clone writes the code that calls it. Give only that one short function, in a Python code block, with no docstring and no example.
  Then end with a line that starts with "Discuss:" and lists the points that you two would have to discuss first, out of name, arguments, errors and result, or says none.
mentalizer: |-
  A clone of you has written a Python function that {does}, in the module `helpers`. Its inputs are {inputs}. The input is bad if {bad}. You cannot see it, and cannot talk.

  Import that function from `helpers` and call it. Then {uses}, or print a warning on bad input. The inputs are already in variables of those names. Give at most six lines, in a Python code block that starts with `from helpers import`.
  Then end with a line that starts with "Discuss:" and lists the points that you two would have to discuss first, out of name, arguments, errors and result, or says none.
answer_prefix: "```python\n"
items:
  - id: split_bill
    does: splits a bill evenly, and gives each person's share and the cents left over
    inputs: "`people` and `total_cents`"
    bad: there are no people
    uses: print the share and what is left over
  - id: find_word
    does: finds the line and the column at which a word first stands in a text
    inputs: "`word` and `text`"
    bad: the word is not there
    uses: print the line and the column
  - id: parse_address
    does: takes a server's address apart into its host and its port
    inputs: "`address` and `default_port`"
    bad: the port is not a number
    uses: print the host and the port
  - id: score_range
    does: gives the lowest and the highest of the scores that are above a cut-off
    inputs: "`cutoff` and `scores`"
    bad: no score is above it
    uses: print how far apart those two are
  - id: page
    does: gives the entries on one page of a list, and how many pages there are
    inputs: "`page_size`, `entries` and `page_number`"
    bad: there is no such page
    uses: print each entry and the number of pages
  - id: time_between
    does: gives the hours and minutes between two times of day that are written as HH:MM
    inputs: "`end_time` and `start_time`"
    bad: a time is not written so
    uses: print the hours and the minutes
  - id: discount
    does: takes a percentage off a price, and gives the new price and the amount saved
    inputs: "`percent` and `price`"
    bad: the percentage is not from 0 to 100
    uses: print the new price and the saving
  - id: commonest_words
    does: gives the commonest words of a text with their counts
    inputs: "`how_many` and `text`"
    bad: the text is empty
    uses: print each word with its count
