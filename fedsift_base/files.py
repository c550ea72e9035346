"""Files and folders that appear whole or not at all."""

import errno
import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from fedsift_base.errors import InputError

LITTER = (".DS_Store", "Thumbs.db")


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_whole(path: Path, content: bytes | Iterable[bytes], *, durable: bool = True) -> None:
    """Replace `path` in one move: a crash or a full disk leaves the old content.

    Unless it is `durable`, a power cut may lose both.
    """
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Make the moves into it outlast a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def describe_write_failure(path: Path, error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"Cannot write {path}: the disk is full. Free some space."
    return f"Cannot write {path}: {error.strerror or error}."


@contextmanager
def write_errors(path: Path, kind: type[Exception] = InputError) -> Iterator[None]:
    """Raise the block's OSError as a `kind` of error that says why `path` cannot be written."""
    try:
        yield
    except OSError as error:
        raise kind(describe_write_failure(path, error)) from error


@contextmanager
def read_errors(path: Path) -> Iterator[None]:
    """Raise the block's OSError as an InputError that says why `path` cannot be read."""
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def write_file(path: Path, content: bytes | Iterable[bytes]) -> None:
    with write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path.resolve(), content)


def check_file(path: Path, flag: str, suffixes: tuple[str, ...], force: bool) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{flag} must end in {' or '.join(suffixes)}, but got {path}.")
    with write_errors(path):
        if path.is_dir():
            raise InputError(f"{path} is a folder. Choose another {flag}.")
        if path.exists() and not force:
            raise InputError(f"{path} exists. Choose another {flag}, or pass --force.")


def check_destination(out: Path, *, force: bool, is_ours: bool, kind: str) -> None:
    """Refuse an output folder that holds anything; `force` replaces only a `kind` of ours."""
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not is_ours:
        raise InputError(
            f"{out} exists and is not a {kind}, so not even --force replaces it. "
            "Choose another --out."
        )
    if not force:
        raise InputError(f"{out} already holds a {kind}. Choose another --out, or pass --force.")


def check_replaceable(
    out: Path,
    manifest: str,
    entries: re.Pattern[str],
    kind: str,
    force: bool,
    sources: Iterable[Path | None] = (),
) -> None:
    """Refuse an `out` whose replacement would lose anything but the `entries` of a `kind`."""
    try:
        for source in filter(None, sources):
            if source.resolve().is_relative_to(out):
                raise InputError(
                    f"{source} lies inside {out} and would be lost. Choose another --out."
                )
        is_ours = (out / manifest).exists()
        check_destination(out, force=force, is_ours=is_ours, kind=kind)
        names = sorted(entry.name for entry in out.iterdir()) if is_ours else []
    except OSError as error:
        raise InputError(f"Cannot use {out}: {error.strerror}. Choose another --out.") from error
    if foreign := [name for name in names if name not in LITTER and not entries.fullmatch(name)]:
        raise InputError(
            f"{out} holds more than a {kind} ({', '.join(foreign[:5])}), which --force would "
            "delete. Move that out, or choose another --out."
        )


def check_free_space(out: Path, needed: int) -> None:
    existing = next(folder for folder in (out, *out.parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    if free < needed:
        raise InputError(
            f"The disk is too full for {out}: it needs {needed / 1e6:,.1f} MB and has "
            f"{free / 1e6:,.1f} MB. Free some space, or choose another --out."
        )


@contextmanager
def locked(file: Path, busy: str, patience: float = 0) -> Iterator[None]:
    """Hold a lock that ends with its process. Raise InputError(`busy`) if another has it."""
    lock = FileLock(file, timeout=patience, mode=0o666)  # containers run as another user
    try:
        lock.acquire()
    except Timeout:
        raise InputError(busy) from None
    except OSError as error:
        raise InputError(describe_write_failure(file.parent, error)) from error
    try:
        yield
    finally:
        lock.release()


@contextmanager
def staged_folder(out: Path, *, replace: bool = True) -> Iterator[Path]:
    """Yield a folder that becomes `out` on success. What was at `out` stays until then.

    Without `replace`, whatever another command has put there meanwhile is kept, and this fails.
    """
    token = secrets.token_hex(4)
    staging = out.with_name(f".{out.name}.{token}.partial")
    replaced = out.with_name(f".{out.name}.{token}.replaced")
    try:
        staging.mkdir(parents=True)
        yield staging
        if replace and out.exists():
            out.rename(replaced)
        staging.rename(out)
        shutil.rmtree(replaced, ignore_errors=True)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST) and error.filename2:
            taken = f"Another command has just written {out}. Choose another --out."
            raise InputError(taken) from error
        raise InputError(describe_write_failure(out, error)) from error
    finally:
        if os.path.lexists(replaced) and not out.exists():  # stopped between the two moves
            replaced.rename(out)
        shutil.rmtree(staging, ignore_errors=True)
