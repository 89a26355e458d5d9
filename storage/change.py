"""Changing many files at once, all or nothing.

New files are staged in a folder. One write then records the steps that put them in place, and
whoever finds that record carries them out, as each can be done twice.
"""

from contextlib import suppress

import msgspec

from storage import StoreError, layout
from storage.files import Files

_STEPS, _STAGED = "steps.json", "new"
_OUR_KINDS = (".parquet", ".json", ".csv", ".svg", ".html")


class _Steps(msgspec.Struct):
    moves: list[tuple[str, str]] = []
    deletions: list[str] = []


class Change:
    def __init__(self, files: Files, folder: str = layout.CHANGE) -> None:
        self._files, self._folder, self._steps = files, folder, _Steps()
        self.staging = f"{folder}/{_STAGED}"
        files.delete_folder(folder)  # from one that was killed before it counted

    def move(self, source: str, target: str) -> None:
        """Nothing may be staged for `source`."""
        self._steps.moves.append((source, target))

    def delete(self, path: str) -> None:
        """Unless something is staged for it."""
        self._steps.deletions.append(path)

    def commit(self) -> None:
        staged = {path[len(self.staging) + 1 :] for path in self._files.list(self.staging)}
        in_order = sorted(staged, key=lambda path: (path == layout.CATALOG, path))
        steps = _Steps(
            [*self._steps.moves, *((f"{self.staging}/{path}", path) for path in in_order)],
            [path for path in self._steps.deletions if path not in staged],
        )
        self._files.write(f"{self._folder}/{_STEPS}", msgspec.json.encode(steps))
        finish(self._files, self._folder)

    def abandon(self) -> None:
        """Unless it already counts."""
        with suppress(OSError):  # the next one clears up
            if not is_unfinished(self._files, self._folder):
                self._files.delete_folder(self._folder)


def is_unfinished(files: Files, folder: str = layout.CHANGE) -> bool:
    return files.exists(f"{folder}/{_STEPS}")


def finish(files: Files, folder: str = layout.CHANGE) -> None:
    record = f"{folder}/{_STEPS}"
    try:
        steps = files.record(record, _Steps)
    except FileNotFoundError:
        return
    # A store may come from anyone.
    for path in (*steps.deletions, *(path for move in steps.moves for path in move)):
        if not (path.endswith(_OUR_KINDS) and files.holds(path)):
            raise StoreError(f"{files.show(record)} was not written by mindread. Delete it.")
    for source, target in steps.moves:
        with suppress(FileNotFoundError):  # it has been moved
            files.move(source, target)
    for path in steps.deletions:
        files.delete(path)
    files.delete(record)
    files.delete_folder(folder)
