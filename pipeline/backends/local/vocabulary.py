"""Kinds of tokens, by their text."""

from functools import cache

from pipeline.backends.local.engine import Engine


@cache
def line_ends(engine: Engine) -> list[int]:
    return [token for token, text in enumerate(_texts(engine)) if "\n" in text]


@cache
def beginning_with(engine: Engine, characters: str) -> frozenset[int]:
    starts = tuple(characters)
    return frozenset(token for token, text in enumerate(_texts(engine)) if text.startswith(starts))


@cache
def _texts(engine: Engine) -> list[str]:
    # After another token, since some tokenisers drop a space that comes first.
    tokenizer = engine.tokenizer
    size = min(len(engine.tokenizer), engine.vocabulary_size)
    first = tokenizer.encode("a", add_special_tokens=False)[-1]
    before = len(tokenizer.decode([first], skip_special_tokens=True))
    pairs = [[first, token] for token in range(size)]
    options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
    return [text[before:] for text in tokenizer.batch_decode(pairs, **options)]
