"""File operations on a local folder or an S3 prefix, in which every write is atomic."""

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

_COPY_BUFFER_BYTES = 1 << 22


class FileStat(NamedTuple):
    modified: float  # in seconds, by the clock of the file system and not of this machine
    size: int


class Files:
    """The files below one root. All paths are relative to that root, and use forward slashes.

    `location` is the root as it is shown to users.
    """

    def __init__(self, location: str | os.PathLike[str]) -> None:
        location = os.fspath(location)
        self.is_local = "://" not in location
        if self.is_local:
            self._fs = fs.LocalFileSystem()
            self._root = self.location = os.path.abspath(os.path.expanduser(location))
            _check_can_be_folder(Path(self._root))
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
        """Return the files of a subfolder, on the same connection."""
        inner = copy.copy(self)
        inner.location, inner._root = self.full_path(folder), self._absolute(folder)
        return inner

    def full_path(self, path: str) -> str:
        """Return the file's absolute path or S3 address."""
        return f"{self.location}/{path}"

    def exists(self, path: str) -> bool:
        return bool(self._fs.get_file_info(self._absolute(path)).type != fs.FileType.NotFound)

    def list(self, folder: str, suffix: str = "") -> dict[str, FileStat]:
        """Return every file below `folder` whose name ends in `suffix`, sorted by path."""
        selector = fs.FileSelector(self._absolute(folder), allow_not_found=True, recursive=True)
        stats = {
            info.path[len(self._root) + 1 :]: FileStat(info.mtime_ns / 1e9, info.size)
            for info in self._fs.get_file_info(selector)
            if info.is_file and info.path.endswith(suffix)
        }
        # File managers and copying tools leave hidden files behind.
        return {path: stats[path] for path in sorted(stats) if "/." not in path}

    def open(self, path: str) -> pa.NativeFile:
        return self._fs.open_input_file(self._absolute(path))

    def read(self, path: str) -> bytes:
        with self._fs.open_input_stream(self._absolute(path)) as stream:
            return bytes(stream.read())

    def read_record(self, path: str, kind: type[Record]) -> Record:
        """Read a JSON file as a record of the given type."""
        try:
            return msgspec.json.decode(self.read(path), type=kind)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise StoreError(
                f"{self.full_path(path)} is damaged ({error}). Restore it from a copy."
            ) from error

    def write(self, path: str, data: bytes | pa.Buffer) -> None:
        self._publish(path, lambda stream: stream.write(data))

    def copy_in(self, path: str, source: IO[bytes]) -> None:
        """Write the whole of an open file to `path`."""
        source.seek(0)
        self._publish(path, lambda stream: shutil.copyfileobj(source, stream, _COPY_BUFFER_BYTES))

    def copy_out(self, path: str, target: IO[bytes]) -> None:
        """Copy the file at `path` into an open file."""
        with self._fs.open_input_stream(self._absolute(path)) as stream:
            shutil.copyfileobj(stream, target, _COPY_BUFFER_BYTES)

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._fs.delete_file(self._absolute(path))

    def delete_folder(self, folder: str) -> None:
        if self.exists(folder):
            with suppress(FileNotFoundError):
                self._fs.delete_dir(self._absolute(folder))

    def move(self, source: str, target: str) -> None:
        """Move a file, replacing any at `target`. Raise FileNotFoundError if it is missing."""
        if not self.exists(source):
            raise FileNotFoundError(self.full_path(source))
        if not self.is_local:
            self._fs.move(self._absolute(source), self._absolute(target))
            return
        moved = Path(self._absolute(target))
        moved.parent.mkdir(parents=True, exist_ok=True)
        os.replace(self._absolute(source), moved)
        _sync_folder(moved.parent)

    def contains_path(self, path: str) -> bool:
        """Return whether the path stays below the root, also after following symbolic links."""
        if ".." in path.split("/"):
            return False
        if not self.is_local:
            return True
        return self.within(path)._resolved_root.startswith(f"{self._resolved_root}/")

    def path_from_store(self, folder: str, models: Iterable[str]) -> str:
        """Return the path from this store to a study's `folder`, for the store's copy of the study.

        A later sweep of the store needs it only to find `models` that are given as paths relative
        to that folder. If none is, or the store is on S3, the result is empty, so that a shared
        store does not reveal where its study is.
        """
        is_needed = any(
            not os.path.isabs(model) and os.path.exists(os.path.join(folder, model))
            for model in models
        )
        if not (is_needed and self.is_local):
            return ""
        return os.path.relpath(os.path.realpath(folder), self._resolved_root)

    def is_same(self, other: "Files") -> bool:
        """Return whether both have the same root, after following symbolic links."""
        return self._resolved_root == other._resolved_root

    def lies_in(self, other: "Files", folders: Iterable[str]) -> bool:
        """Return whether this root is at or below one of the named subfolders of `other`."""
        return f"{self._resolved_root}/".startswith(
            tuple(f"{other._resolved_root}/{name}/" for name in folders)
        )

    @property
    def _resolved_root(self) -> str:
        return os.path.realpath(self._root) if self.is_local else self.location

    def _absolute(self, path: str) -> str:
        # A name in a store that came from someone else could otherwise lead out of it.
        if ".." in path.split("/"):
            raise StoreError(f"{self.location} names {path}, which lies outside it. Do not use it.")
        return f"{self._root}/{path}"

    def _publish(self, path: str, fill: Callable[[IO[bytes]], object]) -> None:
        """Let `fill` write a temporary file, and then give that file its real name in one step."""
        temporary_path = f"{layout.SCRATCH}/{uuid.uuid4().hex}.draft"
        if self.is_local:
            self._publish_locally(path, temporary_path, fill)
            return
        # An upload that is interrupted commits what it has, so it must not go to the real name.
        try:
            with self._fs.open_output_stream(self._absolute(temporary_path)) as stream:
                fill(stream)
            self._fs.copy_file(self._absolute(temporary_path), self._absolute(path))
        finally:
            with suppress(OSError):
                self.delete(temporary_path)

    def _publish_locally(
        self, path: str, temporary_path: str, fill: Callable[[IO[bytes]], object]
    ) -> None:
        temporary = Path(self._absolute(temporary_path))
        target = Path(self._absolute(path))
        try:
            temporary.parent.mkdir(parents=True, exist_ok=True)
            target.parent.mkdir(parents=True, exist_ok=True)
            with temporary.open("wb") as stream:
                fill(stream)
                stream.flush()
                os.fsync(stream.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
        _sync_folder(target.parent)


def _sync_folder(folder: Path) -> None:
    """Make the folder's new file names survive a power cut, since callers then delete old data."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _check_can_be_folder(root: Path) -> None:
    for path in (root, *root.parents):
        if path.is_file():
            raise StoreError(f"{path} is a file, and a store is a folder. Give a folder's path.")
