"""Finding the answer in a record that has one field, whatever its name: JSON, XML or YAML.

The record is the whole reply, or its only code block. Fields that hold a comment, such as
"reasoning" or "error", are passed over. A record with several other fields is left unread.
"""

import html
import re

from pipeline.reading.kinds.base import AnswerKind
from pipeline.reading.result import NO_ANSWER, SEVERAL_ANSWERS, ReadResult, is_answer
from pipeline.reading.rules.intent import intends_another
from pipeline.reading.rules.marks import JSON, json_text
from pipeline.reading.text.doubts import is_doubted
from pipeline.reading.text.english import COMMENTARY, SENTENCE_WORD, last_sentence
from pipeline.reading.text.search import SearchableText

_Field = tuple[str, str]  # a name and its value

_LONGEST_REPLY = 2000  # characters. It bounds the work of the parsers.
_MOST_DEPTH = 4  # of records that wrap a record
_CODE_BLOCK = re.compile(r"```(?:[\w-]*[ \t]*\r?\n)?(.*?)```", re.S)
# A record that fills its lines, between a line that introduces it and any that follow.
_AMONG_PROSE = re.compile(r"[^\n{<]*:\s+`?([{<].*[}>])`?(?:\n[^{<]*)?", re.S)
# In a field's name, or in the words that introduce a record, these show that it holds no answer.
_NEVER_THE_ANSWER = re.compile(
    r"error|status|example|template|for instance|(?:this|following) format", re.I
)
_XML_PROLOGUE = re.compile(r"<\?xml[^<>]*>|<!--[^<>]*-->")
_CDATA = re.compile(r"<!\[CDATA\[([^\]]*)\]\]>")
# An element that holds only text, or an empty one with attributes.
_XML_FIELD = re.compile(r"<([\w:.-]++)[^<>]*+>([^<>]*+)</\1>|<[\w:.-]++ ([^<>]*)/>")
_XML_ATTRIBUTE = re.compile(r"""(?<![\w:-])([\w:-]++)=["']([^"']*+)["']""")
_XML_TAG = re.compile(r"<[^<>]*>")
_MAY_BE_YAML = re.compile(r"---|# |[^\n:=]{1,50}+[:=]")  # a quick test, which most replies fail
_ONLY_ITEM = re.compile(r":\r?\n +- (.*)\Z")  # a YAML list of one item
# "name: value" or "name = value", perhaps with braces, quotes, bold type or a comment.
_YAML_FIELD = re.compile(
    r"""[-{ \t]*+[*"']*+([^\W\d][\w-]*+(?: [\w-]++){0,2})[*"']*+(?::\**(?: |\Z)| = )(.*?)(?: # .*| ?\})?"""
)


def record(reply: SearchableText, kind: AnswerKind) -> ReadResult | None:
    """Read a record with one field, such as `{"fruit": "quince"}` or `<fruit>quince</fruit>`."""
    if len(reply.text) > _LONGEST_REPLY:
        return None
    text = reply.text.strip()
    if "```" in text or "{" in text or "<" in text:
        text = _record_in(text)
    text = text.strip("`")
    fields = _json_fields(text, kind) or _xml_fields(text) or _yaml_fields(text)
    if not fields:
        return None
    answers = [(name, value) for name, value in fields if not _is_comment(name)]
    if len(fields) == 1 and not kind.is_open and _is_plain_name(fields[0][0]):
        answers = fields  # a number or an option is no comment, even under the name "steps"
    if len(answers) == 1:
        result = kind.label_field(answers[0][1].strip())
    elif len(answers) == 2 and not kind.is_open:  # a square's row and column
        result = kind.label_bare(", ".join(f"{name} {value}" for name, value in answers))
    elif kind.is_open:
        result = NO_ANSWER
    else:
        return None
    if is_answer(result) and intends_another(result, reply.text.replace(text, ""), kind):
        return SEVERAL_ANSWERS  # the prose around the record gives another answer
    # Braces and tags are surely a record, whose parts no other rule may take for the answer.
    return result if is_answer(result) or text.startswith(("{", "<")) else None


def _record_in(text: str) -> str:
    """Return the part of a reply that may be a record."""
    if text.count("```") == 2 and (block := _CODE_BLOCK.search(text)):
        introduction = text[: block.start()].rstrip(": \r\n")
        is_example = is_doubted(introduction) or _NEVER_THE_ANSWER.search(
            last_sentence(introduction)
        )
        return "" if is_example else block[1].strip()
    among_prose = _AMONG_PROSE.fullmatch(text)
    if among_prose and not is_doubted(text[: among_prose.start(1)].rstrip(": `\r\n")):
        return among_prose[1]
    return text


def _is_comment(name: str) -> bool:
    """Return whether a field's name shows that it is no answer, or is only the start of a sentence."""
    words = name.lower().replace("_", " ")
    is_prose = " " in name and (
        is_doubted(words) or SENTENCE_WORD.search(words.removeprefix("my "))
    )
    return bool(COMMENTARY.search(words) or is_prose)


def _is_plain_name(name: str) -> bool:
    """Return whether a name is written as a program's key, and does not announce an error."""
    return name.islower() and " " not in name and not _NEVER_THE_ANSWER.search(name)


def _json_fields(text: str, kind: AnswerKind) -> list[_Field]:
    """Return the fields of a JSON object, or of the one object that it wraps. Otherwise, none."""
    if not text.startswith(("{", "[")):
        return []
    try:
        value = JSON.decode(text)
    except (ValueError, RecursionError):
        return []
    for _ in range(_MOST_DEPTH):
        inside = list(value.values()) if isinstance(value, dict) else value
        if not (isinstance(inside, list) and len(inside) == 1 and isinstance(inside[0], dict)):
            break
        if isinstance(value, dict) and _is_comment(next(iter(value))):
            return [("value", "")]
        value = inside[0]
    if not isinstance(value, dict):
        return []
    return [(name, json_text(field, kind)) for name, field in value.items()]


def _xml_fields(text: str) -> list[_Field]:
    """Return the innermost elements of an XML text, or none if it has text outside them."""
    if not (text.startswith("<") and text.endswith(">")):
        return []
    text = _CDATA.sub(lambda data: html.escape(data[1]), _XML_PROLOGUE.sub("", text))
    if _XML_TAG.sub("", _XML_FIELD.sub("", text)).strip():
        return []
    fields: list[_Field] = []
    for name, value, attributes in _XML_FIELD.findall(text):
        fields += [(name, value)] if name else _XML_ATTRIBUTE.findall(attributes)
    return [(name, html.unescape(value)) for name, value in fields]


def _yaml_fields(text: str) -> list[_Field]:
    """Return the fields of a text whose every line is "name: value". Otherwise, none.

    A YAML parser would turn `no` into false and `007` into 7.
    """
    if not _MAY_BE_YAML.match(text.lstrip("{\n")):
        return []
    fields = []
    for line in _ONLY_ITEM.sub(r": \1", text).splitlines():
        line = line.rstrip()
        if line in ("", "---", "...", "{", "}") or line.startswith("# "):
            continue
        field = _YAML_FIELD.fullmatch(line)
        if field is None:
            return []
        name, value = field[1], field[2].strip()
        if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
            value = value[1:-1]
        if value:  # a name with no value only wraps the fields under it
            fields.append((name, value))
    return fields
