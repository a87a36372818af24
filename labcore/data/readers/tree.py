"""The files of a folder, a zip or a tar, listed alike."""

import gzip
import io
import lzma
import os
import re
import shutil
import struct
import tarfile
import threading
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import IO

from labcore.data.readers import limits
from labcore.data.readers.labels import natural_key
from labcore.data.readers.raw import Progress
from labcore.errors import UserError

Steps = tuple[str, ...]
"""The names along a path, from the top of the tree."""
UNDECODED = "\N{REPLACEMENT CHARACTER}"
"""Stands in a name for bytes that are not UTF-8."""
_JUNK = {"__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r", "@eadir", "$recycle.bin"}
_ENCRYPTED_FLAG, _UTF8_FLAG, _UNICODE_PATH_FIELD = 0x1, 0x800, 0x7075
_TAR_PADDING = 2**20


@dataclass(frozen=True)
class TreeFile:
    steps: Steps
    size: int
    open: Callable[[], IO[bytes]]
    on_disk: Path | None = None

    @property
    def path(self) -> str:
        return "/".join(self.steps)

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.steps[-1]).suffix.lower()

    @property
    def stem(self) -> str:
        return PurePosixPath(self.steps[-1]).stem


@dataclass(frozen=True)
class FileTree:
    name: str
    files: list[TreeFile]
    """In natural order, without hidden files and what operating systems leave about."""
    folders: list[Steps]
    """Some zips list none."""


def file_at(path: Path) -> TreeFile:
    return TreeFile((path.name,), path.stat().st_size, opener(path), path)


def folder_tree(root: Path, name: str) -> FileTree:
    files: list[TreeFile] = []
    folders: list[Steps] = []
    real = root.resolve()
    waiting: list[tuple[Path, Steps, set[Path]]] = [(root, (), {real, *real.parents})]
    while waiting:
        folder, steps, above = waiting.pop()
        with os.scandir(folder) as listing:
            children = [child for child in listing if not _is_junk(child.name)]
        limits.check_entries(name, len(files) + len(folders) + len(children))
        for child in children:
            path, child_steps = Path(child), (*steps, _as_text(os.fsencode(child.name)))
            if path.is_dir():
                if (real := path.resolve()) not in above:  # else a link leads round in a loop
                    folders.append(child_steps)
                    waiting.append((path, child_steps, above | {real}))
            # A dead link is listed too, to be reported if it is meant as an image.
            elif (is_file := path.is_file()) or not path.exists():
                size = path.stat().st_size if is_file else 0
                files.append(TreeFile(child_steps, size, opener(path), path))
    return FileTree(name, _in_order(name, files), folders)


@contextmanager
def zip_tree(path: Path, name: str) -> Iterator[FileTree]:
    """Its files can be opened until the block ends."""
    try:
        archive = zipfile.ZipFile(path)
    except (zipfile.BadZipFile, ValueError, NotImplementedError, struct.error):
        raise UserError(
            f"{name} is not a whole zip file: it is cut short or damaged. Download it or pack it "
            "again."
        ) from None
    with archive:
        members, lock = archive.infolist(), threading.Lock()
        limits.check_entries(name, len(members))
        limits.check_expansion(name, path.stat().st_size, sum(m.file_size for m in members))

        def read(member: zipfile.ZipInfo, shown: str) -> IO[bytes]:
            limits.check_in_memory(f"{shown} in {name}", member.file_size)
            try:
                # Given a size, `read` inflates no more than the directory declared.
                with lock, archive.open(member) as stream:
                    return io.BytesIO(stream.read(member.file_size + 1))
            except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError):
                raise UserError(
                    f"{name} is damaged at {shown}. Download it or pack it again."
                ) from None

        files, folders = [], []
        for member in members:
            text = _as_text(_raw_name(member)).replace("\\", "/")
            steps = _safe_steps(name, text)
            if not steps or any(map(_is_junk, steps)):
                continue
            if text.endswith("/"):
                folders.append(steps)
            else:
                _check_readable(name, member)
                files.append(TreeFile(steps, member.file_size, partial(read, member, text)))
        yield FileTree(name, _in_order(name, files), folders)


def tar_tree(path: Path, name: str, scratch: Path, progress: Progress) -> FileTree:
    """Unpacks into `scratch` under numbers, so that no name or link in the tar is ever followed."""
    files: list[TreeFile] = []
    folders: list[Steps] = []
    unpacked: dict[str, Path] = {}
    packed, written = path.stat().st_size, 0

    def refuse_link(shown: str) -> IO[bytes]:
        raise UserError(
            f"{shown} in {name} is a link, not a file. Pack it again with tar -h, or leave it out "
            "with --ignore."
        )

    try:
        with path.open("rb") as stream, tarfile.open(fileobj=stream, encoding="utf-8") as archive:
            for count, member in enumerate(archive, 1):
                limits.check_entries(name, count)
                limits.check_expansion(name, packed, written := written + member.size)
                text = _as_text(member.name.encode(errors="surrogateescape")).replace("\\", "/")
                steps = _safe_steps(name, text)
                if member.isfile() and (content := archive.extractfile(member)):
                    unpacked[member.name] = scratch / str(count)
                    with unpacked[member.name].open("wb") as file:
                        shutil.copyfileobj(content, file)
                if not steps or any(map(_is_junk, steps)):
                    continue
                if member.isdir():
                    folders.append(steps)
                elif copy := unpacked.get(member.linkname if member.islnk() else member.name):
                    files.append(TreeFile(steps, copy.stat().st_size, opener(copy)))
                else:
                    files.append(TreeFile(steps, 0, partial(refuse_link, text)))
                progress("Unpacking", stream.tell(), packed)
            # The checksum comes last, and tarfile takes a damaged header for the end.
            if archive.fileobj.read(_TAR_PADDING).strip(b"\0"):
                raise tarfile.ReadError
    except (tarfile.TarError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError):
        raise UserError(
            f"{name} is not a whole tar file: it is cut short or damaged. Download it or pack it "
            "again."
        ) from None
    return FileTree(name, _in_order(name, files), folders)


def without(tree: FileTree, patterns: Sequence[str]) -> FileTree:
    """Leaves out the files and folders whose paths end in a name, or in a pattern like `*.txt`."""
    for pattern in patterns:
        wanted = steps_of(_as_text(os.fsencode(pattern)).replace("\\", "/"))
        files = [file for file in tree.files if not _lies_in(file.steps, wanted)]
        if len(files) == len(tree.files) or not wanted:
            raise UserError(
                f"--ignore '{pattern}' matches no file or folder in {tree.name}. Give its name, or "
                "its path from there."
            )
        folders = [folder for folder in tree.folders if not _lies_in(folder, wanted)]
        tree = replace(tree, files=files, folders=folders)
    return tree


def _lies_in(steps: Steps, pattern: Steps) -> bool:
    return any(
        all(
            step == part or fnmatchcase(step, part)
            for step, part in zip(steps[at:], pattern, strict=False)
        )
        for at in range(len(steps) - len(pattern) + 1)
    )


def opener(path: Path) -> Callable[[], IO[bytes]]:
    return lambda: path.open("rb")


def _is_junk(name: str) -> bool:
    return name.startswith(".") or name.lower() in _JUNK


def _as_text(raw: bytes) -> str:
    """Reads UTF-8, which many zips hold without saying so, and joins macOS's separate accents."""
    return unicodedata.normalize("NFC", raw.decode(errors="replace"))


def _raw_name(member: zipfile.ZipInfo) -> bytes:
    """The name's bytes, from its Unicode field if it has one, which Python 3.11 does not read."""
    raw = member.orig_filename.encode("utf-8" if member.flag_bits & _UTF8_FLAG else "cp437")
    extra = member.extra
    while len(extra) >= 4:
        kind, length = struct.unpack_from("<HH", extra)
        content, extra = extra[4 : 4 + length], extra[4 + length :]
        if kind == _UNICODE_PATH_FIELD and content[:5] == struct.pack("<BI", 1, zlib.crc32(raw)):
            return content[5:] or raw
    return raw


def steps_of(path: str) -> Steps:
    return tuple(step for step in path.split("/") if step not in ("", "."))


def _safe_steps(name: str, path: str) -> Steps:
    steps = steps_of(path)
    if ".." in steps or (steps and re.match(r"/|[A-Za-z]:/", path)):
        raise UserError(
            f"{name} holds the path {path!r}, which leads outside the archive. Pack it again from "
            "inside its folder."
        )
    return steps


def _check_readable(name: str, member: zipfile.ZipInfo) -> None:
    if member.flag_bits & _ENCRYPTED_FLAG:
        raise UserError(f"{name} is encrypted. Unpack it with its password and add the folder.")
    # Python cannot bound how much the other methods inflate at a time.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise UserError(
            f"{name} is compressed by a method other than Deflate. Unpack it and add the folder."
        )


def _in_order(name: str, files: list[TreeFile]) -> list[TreeFile]:
    files = sorted(files, key=lambda file: (natural_key(file.path), file.size))
    for file, following in pairwise(files):
        if file.steps == following.steps and UNDECODED not in file.path:
            raise UserError(f"{name} holds two files named {file.path}. Rename or remove one.")
    return files
