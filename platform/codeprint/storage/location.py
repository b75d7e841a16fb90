"""A path or URI on any file system that pyarrow opens. Writes are whole or not at all."""

import hashlib
import json
import os
import posixpath
import re
import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import fs

from codeprint.errors import DamagedFile, UserError

UNFINISHED, LOCK = ".unfinished", ".lock"
SECRET = re.compile(r"://[^/?]*:[^?]*@|[?&]sig=")
LFS_POINTER = b"version https://git-lfs"
OBJECT_STORES = ("s3", "gcs")  # An upload appears whole or not at all, and a move is a copy.


@dataclass(frozen=True)
class Location:
    system: fs.FileSystem = field(compare=False)
    path: str
    options: str = ""  # A URI's query, such as ?endpoint_override=HOST.

    @classmethod
    def of(cls, address: "Address") -> "Location":
        if isinstance(address, Location):
            return address
        if "://" not in str(address):
            # Absolute, because Ray's workers change directory. A link keeps its own name, which
            # is what tells the format.
            path = os.path.abspath(Path(address).expanduser())  # noqa: PTH100
            return cls(fs.LocalFileSystem(), Path(path).as_posix())
        # A location travels to workers, and into logs, messages and Ray's own files.
        if SECRET.search(str(address)):
            raise UserError(
                "A URI must not hold a password or a key. Give those in the environment of each "
                "node, as AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY for S3."
            )
        try:
            system, path = fs.FileSystem.from_uri(str(address))
        except (pa.ArrowException, OSError) as error:
            raise UserError(f"Can't open {address}: {error}") from error
        return cls(system, path.rstrip("/"), "".join(str(address).partition("?")[1:]))

    def __truediv__(self, name: str) -> "Location":
        return replace(self, path=posixpath.join(self.path, name))

    def __str__(self) -> str:
        if not self.is_local:
            return f"{self.system.type_name}://{self.path}{self.options}"
        return self.path.removeprefix(f"{Path.cwd().as_posix()}/")

    @property
    def is_local(self) -> bool:
        return self.system.type_name == "local"

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return replace(self, path=posixpath.dirname(self.path))

    def exists(self) -> bool:
        return self.system.get_file_info(self.path).type != fs.FileType.NotFound

    def is_file(self) -> bool:
        """Whether it is a regular file. Reading a pipe or a device might never end."""
        return self.system.get_file_info(self.path).type == fs.FileType.File

    def is_folder(self) -> bool:
        return self.system.get_file_info(self.path).type == fs.FileType.Directory

    def modified(self) -> float | None:
        """In seconds, by the storage's clock. None if there is no such file."""
        time = self.system.get_file_info(self.path).mtime
        return time and time.timestamp()

    def resolved(self) -> "Location":
        """Without links, so that two names for one place are equal."""
        return replace(self, path=Path(self.path).resolve().as_posix()) if self.is_local else self

    def children(self) -> list["Location"]:
        """Nothing, unless it is a folder."""
        if self.is_local and not self.is_folder():
            return []
        found = self.system.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return [replace(self, path=path) for path in sorted(info.path for info in found)]

    def remove(self) -> None:
        if self.is_folder():
            self.system.delete_dir(self.path)
        elif self.exists():
            self.system.delete_file(self.path)

    def open(self) -> pa.NativeFile:
        return self.system.open_input_file(self.path)

    def chunks(self) -> Iterator[bytes]:
        with self.open() as file:
            yield from iter(lambda: file.read(8 << 20), b"")

    def read_text(self) -> str:
        with self.open() as file:
            return file.read().decode("utf-8-sig")

    def read_json(self) -> Any:
        with self.reading():
            text = self.read_text()
            while True:
                try:
                    return json.loads(text)
                except ValueError:
                    # An object that is replaced while it is read comes cut to its former size.
                    again = self.read_text()
                    if again == text:
                        raise
                    text = again

    @contextmanager
    def reading(self) -> Iterator[None]:
        """For a block that parses this file. Its failure becomes a `DamagedFile` with the cause."""
        try:
            yield
        except FileNotFoundError as error:
            raise DamagedFile(f"Can't read {self}: the file is missing.") from error
        except (UserError, OSError, MemoryError):
            raise
        except Exception as error:  # Each parser has exceptions of its own.
            with self.open() as stream:
                start = stream.read(len(LFS_POINTER))
            if start == LFS_POINTER:
                cause = "it is a Git LFS pointer. Fetch the file itself with `git lfs pull`."
            else:
                detail = str(error).strip().partition("\n")[0][:200]
                cause = f"it is cut short or damaged ({type(error).__name__}: {detail})."
            raise DamagedFile(f"Can't read {self}: {cause}") from error

    @contextmanager
    def create(self) -> Iterator[pa.NativeFile]:
        """A stream whose bytes replace this file only if the block ends without an error."""
        if self.system.type_name in OBJECT_STORES:
            # Arrow completes an upload that is closed, and can't be told to abandon one.
            with tempfile.TemporaryDirectory() as scratch:
                with pa.OSFile(f"{scratch}/draft", "wb") as stream:
                    yield stream
                fs.copy_files(f"{scratch}/draft", self.path, destination_filesystem=self.system)
            return
        self.system.create_dir(self.parent.path)
        draft = self.parent / f".{uuid.uuid4().hex}{UNFINISHED}"
        try:
            with self.system.open_output_stream(draft.path, compression=None) as stream:
                yield stream
            self.system.move(draft.path, self.path)
        finally:
            draft.remove()

    def write_text(self, text: str) -> None:
        with self.create() as stream:
            stream.write(text.encode())

    def write_json(self, value: Any) -> None:
        self.write_text(json.dumps(value, indent=1) + "\n")

    def copy_to(self, target: "Location") -> None:
        """Copy this file, or the contents of this folder."""
        if self.is_folder():
            for child in self.children():
                child.copy_to(target / child.name)
            return
        with target.create() as sink:
            for chunk in self.chunks():  # Arrow's own `upload` can lose the error of a full disk.
                sink.write(chunk)

    @contextmanager
    def on_disk(self) -> Iterator[Path]:
        """This file or folder on the local disk, for libraries that take only paths."""
        if self.is_local:
            yield Path(self.path)
            return
        with tempfile.TemporaryDirectory() as scratch:
            self.copy_to(Location.of(scratch) / self.name)
            yield Path(scratch, self.name)


Address = str | Path | Location  # A path or a URI, as a user may give it.


def digest(identity: Mapping[str, Any], length: int = 8) -> str:
    """A short hash, for naming a file or folder after what it was made from."""
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:length]


def is_scratch(name: str) -> bool:
    """Whether a file is a draft or a lock of ours. A user's `uv.lock` is not."""
    return name == LOCK or bool(re.fullmatch(rf"\.[0-9a-f]{{32}}({UNFINISHED}|{LOCK})", name))


def runs_root() -> Location:
    """The home of default output folders, the token cache and the embedded MLflow store."""
    return Location.of(os.environ.get("CODEPRINT_RUNS") or "runs")


def cache_root() -> Location:
    return runs_root() / "cache"


def local_root() -> Path:
    """`runs_root` for what only a local disk can hold: SQLite and logs."""
    root = runs_root()
    return Path((root if root.is_local else Location.of("runs")).path)
