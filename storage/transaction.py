"""Changing many files at once, all or nothing.

New files are staged in a folder. One atomic write then records the steps that put them in place,
which commits the transaction. Each step can safely be done twice, so after a crash whoever finds
that record carries the steps out.
"""

from contextlib import suppress

import msgspec

from storage import StoreError, layout
from storage.files import Files

_STEPS_FILE = "steps.json"
_STAGING_FOLDER = "new"
_SUFFIXES_THAT_WE_WRITE = (".parquet", ".json", ".csv", ".svg", ".html", ".md", ".tex")


class _Steps(msgspec.Struct):
    moves: list[tuple[str, str]] = []
    deletions: list[str] = []


class Transaction:
    """A set of changes to a store. A file written below `staging` replaces the one at its path.

    `folder` holds the staged files and the record of the steps. Whatever it held before is deleted.
    """

    def __init__(self, files: Files, folder: str = layout.CHANGE) -> None:
        self._files = files
        self._folder = folder
        self._steps = _Steps()
        self.staging = f"{folder}/{_STAGING_FOLDER}"
        files.delete_folder(folder)  # left by a process that was killed before it committed

    def move(self, source: str, target: str) -> None:
        """Move a file on commit. No new file may be staged for `source`."""
        self._steps.moves.append((source, target))

    def delete(self, path: str) -> None:
        """Delete a file on commit, unless a new one is staged for its path."""
        self._steps.deletions.append(path)

    def commit(self) -> None:
        """Record the steps, and carry them out. store.json is the last file to be replaced."""
        staged = {path.removeprefix(f"{self.staging}/") for path in self._files.list(self.staging)}
        moves = list(self._steps.moves)
        for path in sorted(staged, key=lambda path: (path == layout.CATALOG, path)):
            moves.append((f"{self.staging}/{path}", path))
        deletions = [path for path in self._steps.deletions if path not in staged]
        steps = msgspec.json.encode(_Steps(moves, deletions))
        self._files.write(f"{self._folder}/{_STEPS_FILE}", steps)
        finish_transaction(self._files, self._folder)

    def abandon(self) -> None:
        """Delete the staged files, unless the transaction has been committed."""
        with suppress(OSError):  # the next transaction clears up
            if not has_unfinished_transaction(self._files, self._folder):
                self._files.delete_folder(self._folder)


def has_unfinished_transaction(files: Files, folder: str = layout.CHANGE) -> bool:
    """Return whether a transaction is committed, but not all its steps are known to be done."""
    return files.exists(f"{folder}/{_STEPS_FILE}")


def finish_transaction(files: Files, folder: str = layout.CHANGE) -> None:
    """Carry out the steps of the committed transaction in this folder, if there is one."""
    steps_path = f"{folder}/{_STEPS_FILE}"
    try:
        steps = files.read_record(steps_path, _Steps)
    except FileNotFoundError:
        return
    # A store may come from anyone, so its steps must touch only the store's own files.
    moved_paths = [path for move in steps.moves for path in move]
    for path in [*steps.deletions, *moved_paths]:
        if not (path.endswith(_SUFFIXES_THAT_WE_WRITE) and files.contains_path(path)):
            raise StoreError(
                f"{files.full_path(steps_path)} was not written by mindread. Delete it."
            )
    for source, target in steps.moves:
        with suppress(FileNotFoundError):  # it has been moved already
            files.move(source, target)
    for path in steps.deletions:
        files.delete(path)
    files.delete(steps_path)
    files.delete_folder(folder)
