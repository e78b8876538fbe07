"""Makes PyTorch survive its environment. Importing this package installs the guard."""

from __future__ import annotations

from torchguard import settings as _settings
from torchguard.hooks import finder as _finder

TYPE_CHECKING = False  # importing `typing` would cost more than this whole package
if TYPE_CHECKING:
    import os
    from collections.abc import Iterable
    from typing import Any

__all__ = ["configure", "diagnose", "events", "uninstall"]


def configure(
    *,
    mode: str | bool | None = None,
    log: str | os.PathLike[str] | bool | None = None,
    device_fallback: str | bool | None = None,
    skip: str | Iterable[str] | None = None,
) -> None:
    """Override the TORCHGUARD variables for this process. A bad value raises ValueError."""
    _settings.override(mode=mode, log=log, device_fallback=device_fallback, skip=skip)
    _finder.follow_settings()


def events() -> list[dict[str, Any]]:
    """This process's events, oldest first, as they stand in the log."""
    from torchguard.reporting import journal

    return journal.history()


def diagnose(error: BaseException | str | None = None) -> list[dict[str, Any]]:
    """The findings for an exception or error text, or else for this process's environment, best first."""
    from torchguard.diagnoses import checkup, errors
    from torchguard.facts.process import running_environment

    environment = running_environment()
    if error is None:
        findings = [fault.finding for fault in checkup.examine(environment).faults]
    else:
        findings = errors.diagnose_error(error, environment)
    return [finding.as_dict() for finding in findings]


def uninstall() -> None:
    """Restore every patched object. Libraries that a heal loaded stay loaded."""
    configure(mode="off")


_settings.read_variables()
_finder.follow_settings()
