"""Executables on disk, so that a model is compiled once.

Which files hold a model's weights is known only once it has been compiled, so an entry has two
parts. The *record* is named for the model's own file and the options, and lists those other files
and the compiler's reports. The executable is named for the record and the contents of the files.
Damage to a record thus leads to no executable, and an executable has a checksum.
"""

import json
import mmap
import os
import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from limber import _native
from limber._values import Error

Compiled = tuple[_native.Executable, list[str]]  # With the compiler's notes and warnings.

DEFAULT_MEGABYTES = 4096
# An entry's two parts, and the drafts of them that a killed process may leave.
OWN_FILE = re.compile(r"[0-9a-f]{32}\.(json|vmexe)(\..*\.tmp)?")


def regular(path: Path) -> Path:
    """Raises OSError unless it is a file with something in it. A pipe must not even be opened."""
    if not path.is_file() or path.stat().st_size == 0:
        raise FileNotFoundError(path)
    return path


def digest_of_file(path: Path) -> str:
    flags = mmap.MAP_PRIVATE | mmap.MAP_POPULATE
    with (
        regular(path).open("rb") as file,
        mmap.mmap(file.fileno(), 0, flags, mmap.PROT_READ) as content,
    ):
        return _native.digest(content)


def stamp(path: Path) -> object:
    """Changes when the file is written, or when the path comes to lead to another."""
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns


def digest_of(*parts: object) -> str:
    return _native.digest(json.dumps(parts).encode())


def capacity() -> int:
    megabytes = os.getenv("LIMBER_CACHE_MB") or str(DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise Error(f"LIMBER_CACHE_MB must be a whole number, not {megabytes!r}")
    return int(megabytes) << 20


class Entry:
    """The place of one model in the cache. Raises OSError if it cannot have one."""

    def __init__(self, model: Path | bytes, options: object) -> None:
        root = _native.cache_folder()
        if root is None:
            raise FileNotFoundError("the cache is off")
        self._folder = root / "executables"
        self._folder.mkdir(0o700, exist_ok=True)
        # Executables hold weights, so unlike kernels they are not for others even to read.
        status = self._folder.stat()
        if status.st_uid != os.geteuid() or status.st_mode & 0o077:
            raise PermissionError(self._folder)
        self._model = model
        self._name = str(model) if isinstance(model, Path) else ""
        self._started_ns = time.time_ns()
        self._stamp = self._stamp_of_model()
        self._digest = self._digest_of_model()
        self._record = self._folder / f"{digest_of(self._digest, options)}.json"

    def _digest_of_model(self) -> str:
        model = self._model
        return digest_of_file(model) if isinstance(model, Path) else _native.digest(model)

    def _stamp_of_model(self) -> object:
        return stamp(self._model) if isinstance(self._model, Path) else None

    def _has_changed(self, files: list[Path]) -> bool:
        """Whether the compiler may have read something other than what is there now."""
        statuses = [status for file in files for status in (file.stat(), file.lstat())]
        return (
            any(status.st_ctime_ns >= self._started_ns for status in statuses)
            # The folder may have been swapped for one that differs only in its external data.
            or self._stamp_of_model() != self._stamp
            or self._digest_of_model() != self._digest
        )

    def _beside_model(self, names: Iterable[str]) -> list[Path]:
        return [self._model.parent / name for name in names if isinstance(self._model, Path)]

    def _executable(self, record: str, files: list[Path]) -> Path:
        name = digest_of(self._record.name, record, *map(digest_of_file, files))
        return self._folder / f"{name}.vmexe"

    def find(self) -> Compiled | None:
        try:
            record = regular(self._record).read_text()
            names, reports, cited = json.loads(record)
            if cited not in (None, self._name):
                return None
            path = self._executable(record, self._beside_model(names))
            executable = _native.load(regular(path))
        except (Error, OSError, TypeError, ValueError):
            return None
        with suppress(OSError):
            os.utime(path)
            os.utime(self._record)
        return executable, reports

    def keep(self, compiled: Compiled, room: int) -> None:
        """Does nothing if a file has changed since the compiler started, or cannot be written."""
        executable, reports = compiled
        # What has no metadata is a Relay program, whose messages cite its file by name.
        metadata = executable._metadata
        names, cited = (metadata["external_files"], None) if metadata else ([], self._name)
        record, files = json.dumps([names, reports, cited]), self._beside_model(names)
        with suppress(Error, OSError):
            path = self._executable(record, files)
            if self._has_changed(files):
                return
            # It may be a link or a pipe, which would be written through.
            path.unlink(missing_ok=True)
            executable.save(path)
            if path.stat().st_size > room:
                return path.unlink()
            draft = self._record.with_suffix(f".json.{os.urandom(8).hex()}.tmp")
            draft.write_text(record)
            draft.replace(self._record)
        with suppress(OSError):
            trim(self._folder, room)


def trim(folder: Path, room: int) -> None:
    """Removes what has gone unused for longest, until the rest fits."""
    files = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            if OWN_FILE.fullmatch(path.name):
                status = path.stat()
                files.append((status.st_mtime_ns, status.st_size, path))
    for _, size, path in sorted(files, reverse=True):
        room -= size
        if room < 0:
            path.unlink(missing_ok=True)


def find_or_compile(
    model: Path | bytes, options: object, build: Callable[[], Compiled]
) -> Compiled:
    """`options` is plain data, and holds all besides the model that the result depends on."""
    room = capacity()
    try:
        entry = Entry(model, options) if room > 0 else None
    except OSError:
        entry = None
    if entry and (found := entry.find()):
        return found
    compiled = build()
    if entry:
        entry.keep(compiled, room)
    return compiled
