"""How each kind of model is called. Nothing here knows about Ray or the store's files."""
