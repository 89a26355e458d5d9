"""Finding what a function and its caller each assume, from their syntax trees. No code is run."""
