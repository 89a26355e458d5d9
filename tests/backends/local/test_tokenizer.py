"""Finding the token that ends a reply."""

import pytest

from pipeline.backends.local.tokenizer import end_tokens
from tests.support.local_models import CHATML, byte_tokenizer, each_turn


@pytest.mark.parametrize(
    ("template", "ends"),
    [
        (CHATML, [0, 2]),
        (each_turn("{{ m.content }} <|im_end|>\n") + "<|endoftext|>", [0, 2]),  # as Phi-3's
        (each_turn("<|im_start|>{{ m.content }}"), [0, 1]),  # as GLM's
        (each_turn("{{ m.role }}: {{ m.content }}\n"), [0]),
        # As gpt-oss's: the token that ends earlier turns ends thinking too.
        (each_turn("{{ m.content }}{{ '<|endoftext|>' if loop.last else '<|im_end|>' }}"), [0]),
        (each_turn("{{ m.thinking }}<|im_end|>{{ m.content }}<|im_end|>"), [0]),
        ("{{ raise_exception('no') }}", [0]),
    ],
)
def test_the_end_token_is_read_from_the_template(template, ends):
    assert end_tokens(byte_tokenizer(template)) == ends
