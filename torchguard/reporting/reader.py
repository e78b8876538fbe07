"""Reads logs back: events, and the outputs of `doctor --json`, from files and folders."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import IO, Any

MAX_LINE_CHARACTERS = 1 << 20
_LOG_NAME = re.compile(r"\.(jsonl|ndjson|json|log|out|txt)(\.\d+)?$", re.IGNORECASE)
_POLL_SECONDS = 0.2
_decode = json.JSONDecoder().raw_decode


def log_files(paths: Sequence[str]) -> list[str]:
    """Each file once, with a log's rotated parts before it."""
    files = []
    for path in paths:
        inside = [
            os.path.join(top, name) for top, _, names in os.walk(path) for name in names if _LOG_NAME.search(name)
        ]
        files += sorted(filter(os.path.isfile, inside), reverse=True) if os.path.isdir(path) else [path]
    return list({os.path.realpath(file): file for file in files}.values())


def _open(path: str) -> IO[str]:
    return open(0 if path == "-" else path, encoding="utf-8-sig", errors="replace")


class Reader:
    def __init__(self) -> None:
        self.damaged = 0

    def read(self, paths: Sequence[str]) -> Iterator[dict[str, Any]]:
        for path in log_files(paths):
            with _open(path) as file:
                yield from self._records(iter(partial(file.readline, MAX_LINE_CHARACTERS), ""))

    def follow(self, paths: Sequence[str]) -> Iterator[dict[str, Any]]:
        """Never ends. Files are told apart by identity, so that rotation neither repeats nor loses a line."""
        files: dict[tuple[int, int], IO[str]] = {}
        unfinished: dict[tuple[int, int], str] = {}
        while True:
            present = set()
            for path in log_files(paths):
                try:
                    file = _open(path)
                except FileNotFoundError:
                    continue
                status = os.fstat(file.fileno())
                present.add(identity := (status.st_dev, status.st_ino))
                if files.setdefault(identity, file) is not file:
                    file.close()
                    if status.st_size < os.lseek(files[identity].fileno(), 0, os.SEEK_CUR):  # truncated in place
                        files[identity].seek(0)
            for identity, file in list(files.items()):
                while text := file.read(MAX_LINE_CHARACTERS):
                    *lines, rest = (unfinished.pop(identity, "") + text).split("\n")
                    unfinished[identity] = rest[:MAX_LINE_CHARACTERS]
                    yield from self._records(line + "\n" for line in lines)
                if identity not in present:
                    files.pop(identity).close()
            time.sleep(_POLL_SECONDS)

    def _records(self, lines: Iterator[str]) -> Iterator[dict[str, Any]]:
        for line in lines:
            try:
                record, end = _decode(line)
                if type(record["code"]) is type(record["outcome"]) is str and len(line) - end <= 1:
                    yield record
                    continue
            except (ValueError, LookupError, TypeError, RecursionError):
                pass
            yield from self._unusual(line, lines)

    def _unusual(self, line: str, lines: Iterator[str]) -> Iterator[dict[str, Any]]:
        """A line with a launcher's prefix, a doctor's report, an indented object, or damage."""
        if len(line) == MAX_LINE_CHARACTERS:
            next((rest for rest in lines if len(rest) < MAX_LINE_CHARACTERS or rest.endswith("\n")), None)
        elif line.rstrip() == "{":
            while len(line) < MAX_LINE_CHARACTERS and not line.endswith("\n}\n") and (more := next(lines, "")):
                line += more
        elif not line.strip():
            return
        at, is_whole = line.find("{"), False
        while at >= 0:
            try:
                record, end = _decode(line, at)
            except (ValueError, RecursionError):
                is_whole = False
                at = line.find('{"schema"', at + 1)  # an event written straight after a torn one
                self.damaged += at >= 0
                continue
            events = _as_events(record)
            is_whole = bool(events)
            yield from events
            at = line.find("{", end)
        self.damaged += not is_whole


def _as_events(record: dict[str, Any]) -> list[dict[str, Any]]:
    if isinstance(record.get("code"), str) and isinstance(record.get("outcome"), str):
        return [record]
    if not (isinstance(record.get("findings"), list) and "host" in record):
        return []
    node = {name: record.get(name) for name in ("host", "rank", "torch", "cuda", "driver", "gpu")}
    findings = [each for each in record["findings"] if isinstance(each, dict) and isinstance(each.get("code"), str)]
    # A healthy node has no code, but its versions still count in the comparison.
    return [{**each, **node, "outcome": "diagnosed"} for each in findings] or [{**node, "code": "", "outcome": ""}]
