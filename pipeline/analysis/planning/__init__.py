"""Works out what size of study would settle a question, and what that would cost.

`variance` models an effect's variance, `costs` prices a size, and `choices` picks among sizes.
`contrasts` uses them for `mindread plan --detect`, and `advice` for what an analysis cannot tell.
"""
