"""Reading the Jinja files that a study's models name under `chat_template`.

Each file's name is replaced by its text as the study is loaded. From then on only the text is used,
so it is part of the model's settings, and neither a worker nor a store needs the file.
"""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pipeline.backends.model_entry import MAX_TEMPLATE_LENGTH, is_plain_template
from pipeline.backends.protocol import PLAIN_TEMPLATE
from pipeline.config.yaml_text import ConfigDocument, KeyPath

_KEY = "chat_template"


def read_chat_templates(
    document: ConfigDocument, content: Mapping[str, Any], folder: Path
) -> dict[str, Any]:
    """Return a study's content with the text of each template file in place of the file's name.

    Never call this for a study from a store, which may come from anyone. Anything malformed is
    passed on for validation to report.
    """

    def with_text(entry: Any, *key_path: str | int) -> Any:
        name = entry.get(_KEY) if isinstance(entry, dict) else None
        if not isinstance(name, str | os.PathLike) or is_plain_template(name):
            return entry
        text = _read_template(os.fspath(name), folder, document, (*key_path, _KEY))
        return entry | {_KEY: {"text": text}}

    result = dict(content)
    if isinstance(content.get("models"), list | tuple):
        models = enumerate(content["models"])
        result["models"] = [with_text(model, "models", index) for index, model in models]
    if isinstance(content.get("judges"), list | tuple):
        result["judges"] = []
        for index, judge in enumerate(content["judges"]):
            if isinstance(judge, dict) and "model" in judge:
                judge = judge | {"model": with_text(judge["model"], "judges", index, "model")}
            result["judges"].append(judge)
    if "reader" in content:
        result["reader"] = with_text(content["reader"], "reader")
    return result


def _read_template(name: str, folder: Path, document: ConfigDocument, key_path: KeyPath) -> str:
    """Return the text of the file with this name, or raise InputError at the study's key."""
    path = folder / os.path.expanduser(name)
    if not os.path.isfile(path):  # unlike `Path.is_file`, this is also false for a name too long
        if "{{" in name or "{%" in name:
            problem = "expected a file's name; to give the template itself, write {text: ...}"
        else:
            problem = f"there is no file {path}; write `{PLAIN_TEMPLATE}`, or name a Jinja file"
        raise document.error(key_path, problem)
    try:
        # Line ends are read as "\n", so a checkout on another system gives the same template.
        with path.open(encoding="utf-8-sig") as file:
            return file.read(MAX_TEMPLATE_LENGTH + 1)  # validation refuses one that is too long
    except UnicodeDecodeError:
        raise document.error(key_path, f"{path} is not text; save it as UTF-8") from None
    except OSError as error:
        raise document.error(key_path, f"{path} cannot be read ({error.strerror})") from None
