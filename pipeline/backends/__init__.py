"""How each kind of model is asked. Nothing here knows about Ray or the store's files."""
