# Sample i of both roles sees the options rotated by i.
rotate: true
