"""A folder or an S3 prefix whose files appear whole or not at all."""

import os
import shutil
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO
from urllib.parse import quote, urlsplit

import pyarrow as pa
from pyarrow import fs

from storage import StoreError, layout


class Files:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        location = os.fspath(location)
        self.is_local = "://" not in location
        if self.is_local:
            self._fs = fs.LocalFileSystem()
            self._root = self.location = os.path.abspath(os.path.expanduser(location))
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

    def show(self, path: str) -> str:
        return f"{self.location}/{path}"

    def exists(self, path: str) -> bool:
        return bool(self._fs.get_file_info(self._full(path)).type != fs.FileType.NotFound)

    def modified(self, folder: str) -> dict[str, float]:
        """Each file below `folder`, in order of name, with its time by the store's clock."""
        selector = fs.FileSelector(self._full(folder), allow_not_found=True, recursive=True)
        found = (info for info in self._fs.get_file_info(selector) if info.is_file)
        start = len(self._root) + 1
        return dict(sorted((info.path[start:], info.mtime_ns / 1e9) for info in found))

    def list(self, folder: str, suffix: str) -> list[str]:
        # Hidden files are a file manager's or a copying tool's.
        names = self.modified(folder)
        return [name for name in names if name.endswith(suffix) and "/." not in name]

    def open(self, path: str) -> pa.NativeFile:
        return self._fs.open_input_file(self._full(path))

    def read(self, path: str) -> bytes:
        with self._fs.open_input_stream(self._full(path)) as stream:
            return bytes(stream.read())

    def write(self, path: str, data: bytes | pa.Buffer) -> None:
        self._publish(path, lambda stream: stream.write(data))

    def copy_in(self, path: str, source: Path) -> None:
        with source.open("rb") as finished:
            self._publish(path, lambda stream: shutil.copyfileobj(finished, stream, 1 << 22))

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._fs.delete_file(self._full(path))

    def _full(self, path: str) -> str:
        return f"{self._root}/{path}"

    def _publish(self, path: str, fill: Callable[[IO[bytes]], object]) -> None:
        if not self.is_local:
            with self._fs.open_output_stream(self._full(path)) as stream:
                fill(stream)
            return
        draft = Path(self._full(layout.SCRATCH), f"{uuid.uuid4().hex}.draft")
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
        # The journal is deleted next, so the new name must outlast a power cut.
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
