"""Downloads a publisher's files, and unpacks an archive for as long as it is being read."""

import hashlib
import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPException
from pathlib import Path, PureWindowsPath
from typing import IO
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from labcore.data.catalogue.benchmark import Benchmark, RemoteFile
from labcore.data.readers import limits
from labcore.data.readers.raw import Progress
from labcore.errors import UserError
from labcore.store.access import make_folder
from labcore.store.drafts import draft, draft_folder
from labcore.store.files import replace_file

TIMEOUT_SECONDS = 30.0
_BLOCK_BYTES = 1 << 18
# zipfile raises RuntimeError for a password or a compression that it lacks.
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, RuntimeError)


class _WrongContent(Exception):
    pass


def download(benchmark: Benchmark, progress: Progress) -> None:
    """Fetches the files that are missing. Each gets its name only once its checksum matches."""
    total, done = benchmark.download_bytes or 0, 0
    files, folder = benchmark.remote_files(), benchmark.downloads

    def report(received: int) -> None:
        if received > total:
            raise _WrongContent("it is larger than the published file")
        progress("Downloading", min(done + received, total), total)

    make_folder(folder)
    for file in files:
        path = folder / file.name
        complete = path.is_file() and _md5_of(path) == file.md5
        if not complete and (failures := _try_mirrors(file, path, report)):
            raise UserError(
                f"The download of {benchmark.label} failed: {'; '.join(failures)}. Try again, or "
                f"put {', '.join(wanted.name for wanted in files)} in {folder} by hand and then "
                f"run `flatlab data get {benchmark.name}`."
            )
        done += path.stat().st_size
    progress("Downloading", total, total)


def _try_mirrors(file: RemoteFile, path: Path, report: Callable[[int], None]) -> list[str]:
    """Why each mirror failed, or nothing once one has delivered."""
    failures = []
    for url in file.urls:
        try:
            with draft(path.parent, "download") as partial:
                _fetch(url, partial, report)
                if _md5_of(partial) != file.md5:
                    raise _WrongContent("its checksum is not the published one")
                replace_file(partial, path)
            return []
        except (OSError, HTTPException, _WrongContent) as error:
            failures.append(f"{url} ({_cause(error)})")
    return failures


def _fetch(url: str, path: Path, report: Callable[[int], None]) -> None:
    report(0)
    request = Request(url, headers={"User-Agent": "Flatlab"})
    with urlopen(request, timeout=TIMEOUT_SECONDS) as response, path.open("wb") as file:
        while block := response.read(_BLOCK_BYTES):
            file.write(block)
            report(file.tell())
        if response.length:
            raise _WrongContent(f"it was cut off after {file.tell():,} bytes")


def _cause(error: Exception) -> str:
    if isinstance(error, HTTPError):
        error.close()
        return f"the server answered {error.code} {error.reason}"
    reason = getattr(error, "reason", error)
    return str(getattr(reason, "strerror", None) or reason)


def _md5_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


@contextmanager
def unpacked(archive: Path, within: Path, progress: Progress) -> Iterator[Path]:
    """Gives a hidden folder with the archive's plain files, and never its links or devices."""
    with draft_folder(within, "unpacked") as scratch:
        try:
            _unpack(archive, scratch, progress)
        except _DAMAGE:
            raise UserError(
                f"{archive} is damaged, cut short, or not a zip or tar archive. Delete it and "
                "fetch it again."
            ) from None
        except OSError as error:
            raise UserError(
                f"Cannot unpack {archive} into {scratch} ({error.strerror or error}). Unpack it "
                "yourself, and give the folder with --from."
            ) from None
        yield scratch


def _unpack(archive: Path, scratch: Path, progress: Progress) -> None:
    packed, written, shown = archive.stat().st_size, 0, -1
    with archive.open("rb") as stream:
        for count, (name, size, member) in enumerate(_members(stream), 1):
            if leads_outside(name):
                raise UserError(
                    f"{archive} holds '{name}', which leads outside it. Fetch it again from its "
                    "publishers."
                )
            limits.check_entries(str(archive), count)
            written += size
            limits.check_expansion(str(archive), packed, written)
            (scratch / name).parent.mkdir(parents=True, exist_ok=True)
            with member, (scratch / name).open("wb") as file:
                shutil.copyfileobj(member, file)
            if (percent := 100 * stream.tell() // packed) > shown:
                shown = percent
                progress("Unpacking", stream.tell(), packed)
    progress("Unpacking", packed, packed)


def _members(stream: IO[bytes]) -> Iterator[tuple[str, int, IO[bytes]]]:
    is_zip = stream.read(4) == b"PK\x03\x04"
    stream.seek(0)
    if is_zip:
        with zipfile.ZipFile(stream) as zipped:
            for info in zipped.infolist():
                if not info.is_dir():
                    yield info.filename, info.file_size, zipped.open(info)
    else:
        with tarfile.open(fileobj=stream) as tarred:
            for member in tarred:
                if member.isfile() and (content := tarred.extractfile(member)):
                    yield member.name, member.size, content


def leads_outside(relative: str) -> bool:
    """Whether a path leaves its folder by the rules of Windows, which take in those of POSIX."""
    path = PureWindowsPath(relative)
    return bool(path.anchor) or ".." in path.parts
