"""A quick, generous guess at the accelerators that a model uses, so that a sound load skips the full read."""

from __future__ import annotations

import contextlib
import io
import os
import re
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from torchguard.facts.archive import Archive, DamagedError, TooLargeError

_KINDS = (b"cuda", b"mps", b"xpu", b"npu", b"hpu")
_NOT_A_LETTER = (b"\0", b'"', b".")
_PINNING = (b"pin_memory=True", b"pin_memory(", b"pin_memory.", b'"pin_memory", "arg": {"as_bool": true')


@contextlib.contextmanager
def opened(source: Any) -> Iterator[IO[bytes]]:
    """A path, bytes or a file object as a stream. A file object is put back where it was."""
    if isinstance(source, bytes):
        yield io.BytesIO(source)
    elif isinstance(source, (str, os.PathLike)):
        with open(source, "rb") as stream:
            yield stream
    else:
        position = source.tell()
        try:
            yield source
        finally:
            source.seek(position)


def can_reread(source: Any) -> bool:
    if isinstance(source, (str, os.PathLike)):
        return os.path.isfile(source) and os.access(source, os.R_OK)
    return isinstance(source, bytes) or (hasattr(source, "seek") and not getattr(source, "closed", False))


class Glance(NamedTuple):
    devices: set[str]
    has_cuda_weights: bool


def glance_at(source: Any) -> Glance | None:
    """None for a file that mentions no accelerator, or that cannot be read; torch will then say why."""
    if not can_reread(source):
        return None
    with contextlib.suppress(DamagedError, TooLargeError), opened(source) as stream:
        archive = Archive(stream)
        graphs = [name for name in archive.records if name.endswith(".json")]
        devices: set[str] = set()
        has_cuda_weights = False
        for name in [*archive.pickles[:2], *archive.code, *graphs]:
            record = archive.read(name)
            devices |= _mentioned(record)
            if devices and not has_cuda_weights and not name.endswith(".py"):
                # A location follows its storage's key, where a Device attribute follows its class.
                has_cuda_weights = name in graphs or bool(re.search(rb"(?s)\0\d+(?:q.|r....)?X.\0\0\0cuda:", record))
        return Glance(devices, has_cuda_weights) if devices else None
    return None


def _mentioned(record: bytes) -> set[str]:
    found = {"cuda"} if b"pin_memory" in record and any(form in record for form in _PINNING) else set()
    for kind in _KINDS:
        if kind in record and any(before + kind in record for before in _NOT_A_LETTER):
            for index in set(re.findall(kind + rb'(?::|", (?:"index": )?)?(\d{0,3})', record)):
                found.add(kind.decode() + (f":{int(index)}" if index else ""))
    return found
