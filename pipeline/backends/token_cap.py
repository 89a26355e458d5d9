"""The rule that tells from its token usage whether a response was cut off at the token cap."""


def reached_token_cap(
    cap: int, *, replies: int, output_tokens: int | None, reasoning_tokens: int | None
) -> bool:
    """Return whether a response's replies used their whole cap, whatever their finish reason says.

    This is needed because some servers report a normal stop at the cap. `cap` is for each of the
    `replies`. The token counts are sums over all the replies, and are None if the server did not
    report them. `output_tokens` includes `reasoning_tokens`.

    Some servers apply the cap to the answer without the reasoning, so either count may meet it.
    The test is for equality, since a count above the cap shows that the server did not apply it.
    """
    if output_tokens is None:
        return False
    allowed = cap * replies
    answer_tokens = output_tokens - (reasoning_tokens or 0)
    return allowed in (output_tokens, answer_tokens)
