"""A folder or an S3 prefix whose files appear whole or not at all."""

import copy
import os
import shutil
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple, TypeVar
from urllib.parse import quote, urlsplit

import msgspec
import pyarrow as pa
from pyarrow import fs

from storage import StoreError, layout

Record = TypeVar("Record")


class Stamp(NamedTuple):
    modified: float  # by the store's clock
    size: int


class Files:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        location = os.fspath(location)
        self.is_local = "://" not in location
        if self.is_local:
            self._fs = fs.LocalFileSystem()
            self._root = self.location = os.path.abspath(os.path.expanduser(location))
            _refuse_a_file(Path(self._root))
            return
        address = urlsplit(location)
        if address.scheme != "s3" or "@" in address.netloc:
            raise StoreError(
                "A store is a folder or s3://bucket/prefix. Give S3 credentials in the "
                "environment, not in the address."
            )
        self.location = f"s3://{address.netloc}{address.path}".rstrip("/")
        encoded = address._replace(path=quote(address.path))
        try:
            self._fs, root = fs.FileSystem.from_uri(encoded.geturl())
        except (OSError, pa.ArrowException) as error:
            raise StoreError(f"Cannot reach {self.location}: {error}") from error
        self._root = root.rstrip("/")

    def within(self, folder: str) -> "Files":
        inner = copy.copy(self)
        inner.location, inner._root = self.show(folder), self._full(folder)
        return inner

    def show(self, path: str) -> str:
        return f"{self.location}/{path}"

    def exists(self, path: str) -> bool:
        return bool(self._fs.get_file_info(self._full(path)).type != fs.FileType.NotFound)

    def list(self, folder: str, suffix: str = "") -> dict[str, Stamp]:
        """Each file below `folder`, in order of name."""
        selector = fs.FileSelector(self._full(folder), allow_not_found=True, recursive=True)
        found = {
            info.path[len(self._root) + 1 :]: Stamp(info.mtime_ns / 1e9, info.size)
            for info in self._fs.get_file_info(selector)
            if info.is_file and info.path.endswith(suffix)
        }
        # Hidden files are a file manager's or a copying tool's.
        return {path: found[path] for path in sorted(found) if "/." not in path}

    def open(self, path: str) -> pa.NativeFile:
        return self._fs.open_input_file(self._full(path))

    def read(self, path: str) -> bytes:
        with self._fs.open_input_stream(self._full(path)) as stream:
            return bytes(stream.read())

    def record(self, path: str, kind: type[Record]) -> Record:
        try:
            return msgspec.json.decode(self.read(path), type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise StoreError(
                f"{self.show(path)} is damaged ({error}). Restore it from a copy."
            ) from error

    def write(self, path: str, data: bytes | pa.Buffer) -> None:
        self._publish(path, lambda stream: stream.write(data))

    def copy_in(self, path: str, source: IO[bytes]) -> None:
        source.seek(0)
        self._publish(path, lambda stream: shutil.copyfileobj(source, stream, 1 << 22))

    def copy_out(self, path: str, target: IO[bytes]) -> None:
        with self._fs.open_input_stream(self._full(path)) as stream:
            shutil.copyfileobj(stream, target, 1 << 22)

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._fs.delete_file(self._full(path))

    def delete_folder(self, folder: str) -> None:
        if self.exists(folder):
            with suppress(FileNotFoundError):
                self._fs.delete_dir(self._full(folder))

    def move(self, source: str, target: str) -> None:
        """Raises FileNotFoundError if there is no `source`."""
        if not self.exists(source):
            raise FileNotFoundError(self.show(source))
        if not self.is_local:
            self._fs.move(self._full(source), self._full(target))
            return
        (moved := Path(self._full(target))).parent.mkdir(parents=True, exist_ok=True)
        os.replace(self._full(source), moved)
        _sync(moved.parent)

    def holds(self, path: str) -> bool:
        """Whether the path stays inside, through any link too."""
        if ".." in path.split("/"):
            return False
        return not self.is_local or self.within(path)._real.startswith(f"{self._real}/")

    def path_from_store(self, folder: str, models: Iterable[str]) -> str:
        """Return a study's folder relative to the store, if one of these models lies in it.

        Otherwise the result is empty, so that a shared store does not reveal where its study is.
        """
        is_needed = any(
            not os.path.isabs(model) and os.path.exists(os.path.join(folder, model))
            for model in models
        )
        if not (is_needed and self.is_local):
            return ""
        return os.path.relpath(os.path.realpath(folder), self._real)

    def is_same(self, other: "Files") -> bool:
        return self._real == other._real

    def lies_in(self, other: "Files", folders: Iterable[str]) -> bool:
        return f"{self._real}/".startswith(tuple(f"{other._real}/{name}/" for name in folders))

    @property
    def _real(self) -> str:
        return os.path.realpath(self._root) if self.is_local else self.location

    def _full(self, path: str) -> str:
        if ".." in path.split("/"):  # as a name in someone else's store could make it
            raise StoreError(f"{self.location} names {path}, which lies outside it. Do not use it.")
        return f"{self._root}/{path}"

    def _publish(self, path: str, fill: Callable[[IO[bytes]], object]) -> None:
        draft_path = f"{layout.SCRATCH}/{uuid.uuid4().hex}.draft"
        if not self.is_local:
            # An upload that is interrupted commits what it has, so it must not go to the real name.
            try:
                with self._fs.open_output_stream(self._full(draft_path)) as stream:
                    fill(stream)
                self._fs.copy_file(self._full(draft_path), self._full(path))
            finally:
                with suppress(OSError):
                    self.delete(draft_path)
            return
        draft = Path(self._full(draft_path))
        target = Path(self._full(path))
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            target.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as stream:
                fill(stream)
                stream.flush()
                os.fsync(stream.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
        _sync(target.parent)


def _sync(folder: Path) -> None:
    """What a file replaces is deleted next, so its new name must outlast a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _refuse_a_file(root: Path) -> None:
    for path in (root, *root.parents):
        if path.is_file():
            raise StoreError(f"{path} is a file, and a store is a folder. Give a folder's path.")
