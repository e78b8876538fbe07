"""Findings as a few readable lines."""

from __future__ import annotations

import contextlib
import sys
import textwrap
from collections.abc import Mapping
from typing import Any

WIDTH = 80


def printable(text: object) -> str:
    """The text with its control characters spelled out, so that a file name cannot drive the terminal."""
    text = str(text)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def wrap(text: str, indent: str = "  ", hanging: str = "  ") -> list[str]:
    """Lines of at most WIDTH columns. Paths and symbols stay whole, so that they can be copied."""
    return textwrap.wrap(
        printable(text), WIDTH, initial_indent=indent, subsequent_indent=hanging,
        break_long_words=False, break_on_hyphens=False,
    )  # fmt: skip


def body(finding: Mapping[str, Any], max_evidence: int | None = None) -> list[str]:
    """What happened, the evidence, what was done and what to type."""
    lines = wrap(finding["summary"])
    for line in finding["evidence"][:max_evidence]:
        lines += wrap(line, "  - ", "    ")
    lines += wrap(finding.get("action", ""))
    lead = "To fix it for good: " if finding.get("outcome") in ("healed", "degraded") else "To fix it: "
    for line in (lead + finding["remedy"]).split("\n"):
        is_command = line.startswith(" ")
        lines += ["  " + printable(line)] if is_command else wrap(line)
    return lines


def message(event: Mapping[str, Any]) -> str:
    heading = f"torchguard: {event['outcome']} {event['code']}"
    if event.get("rank") is not None:
        heading += f" (rank {event['rank']} on {printable(event['host'])})"
    return "\n".join([heading, *body(event, max_evidence=6)])


def write(text: str) -> None:
    with contextlib.suppress(OSError, ValueError, AttributeError):  # stderr may be broken, closed or None
        sys.stderr.write(text + "\n")
        sys.stderr.flush()
