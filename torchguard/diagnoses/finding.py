"""What a diagnosis produces."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

CONFIRMED, LIKELY, POSSIBLE = CONFIDENCES = ("confirmed", "likely", "possible")


class Finding(NamedTuple):
    code: str
    summary: str
    evidence: tuple[str, ...]
    remedy: str  # prose, with each command on an indented line of its own
    confidence: str = CONFIRMED

    def as_dict(self) -> dict[str, Any]:
        return {
            "code": self.code,
            "confidence": self.confidence,
            "summary": self.summary,
            "evidence": list(self.evidence),
            "remedy": self.remedy,
        }

    def with_evidence(self, *lines: str) -> Finding:
        return self._replace(evidence=self.evidence + lines)


class Fault(NamedTuple):
    """A finding, with the repair that would cure it."""

    finding: Finding
    preload: tuple[tuple[str, str], ...] = ()  # each needed name, and the file that should supply it
    unpreload: str = ""  # an LD_PRELOAD entry that a new process must go without
    variables: tuple[tuple[str, str], ...] = ()
    silent: bool = False  # ends in an abort or a wrong result, not in a failed import

    @property
    def cure(self) -> str | None:
        """What heals it: `import` (the guard), `run` (only `torchguard run`) or nothing."""
        return "run" if self.unpreload else "import" if self.preload or self.variables else None


def best_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: CONFIDENCES.index(finding.confidence))
