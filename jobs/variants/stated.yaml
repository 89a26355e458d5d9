# The Mentalizer gives a percentage for each option.
stated: true
