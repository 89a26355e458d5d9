"""Reading a reply whose pre-fill has words of its own after "Answer:".

A pre-fill such as "Answer: I guess they are aged" leads a small model to its answer. The rules see
those words as a part of the answer, and may then find none. Exact scores take what follows the
pre-fill as the answer, so a reply that cannot be read whole is read in that way too.
"""

import re

# An open answer is not read in this way: with the lead-in, a short one already gets another label.
_KINDS = ("choice", "number", "cell")
# The mark, then a lead-in that has a word, and then any sign that opens the answer.
_PREFILL = re.compile(
    r"(?P<mark>\W*(?:final )?answer:)\s.*\w.*?(?P<opening>[\"'“`(\[*$£€¥]*)", re.IGNORECASE
)
_LONGEST_PREFILL = 300  # characters; the pattern is not linear


def without_lead_in(prefill: str, reply: str, kind: str) -> str | None:
    """Return the whole reply without the pre-fill's words between its mark and the answer.

    Return None if there are none, or if the reply goes on with the last of them, as "84" does
    after "Answer: 19".
    """
    if kind not in _KINDS or len(prefill) > _LONGEST_PREFILL:
        return None
    parts = _PREFILL.fullmatch(prefill)
    if parts is None or not (parts["opening"] or reply[:1].isspace()):
        return None
    return f"{parts['mark']} {parts['opening']}{reply.lstrip(' ')}"
