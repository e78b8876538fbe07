"""The look before `torch.jit.load` on releases that abort the process over code that they cannot compile."""

from __future__ import annotations

import contextlib
from typing import Any

from torchguard import settings
from torchguard.diagnoses import models
from torchguard.diagnoses.finding import Finding
from torchguard.facts.archive import DamagedError, TooLargeError
from torchguard.facts.glance import name_of, opened
from torchguard.facts.install import torch_of
from torchguard.facts.model import Model
from torchguard.facts.process import running_environment
from torchguard.reporting import journal


def check_before_loading(torch: Any, source: Any, provided: list[Finding]) -> RuntimeError | None:
    """The error to raise in place of the abort. Providers that it imports are added to `provided`."""
    finding = None
    with contextlib.suppress(DamagedError, TooLargeError, OSError), opened(source) as stream:
        model = Model(stream)
        debug = [name for name in model.archive.records if name.endswith(".debug_pkl")] if model.archive else []
        # It is the newer format of these records that the old reader dies of.
        if model.archive and debug and b"FORMAT_WITH_STRING_TABLE" in model.archive.read(debug[0])[:64]:
            finding = _what_is_lacking(torch, model, name_of(source), provided)
    if finding is None or not settings.watches(finding.code):
        return None
    if settings.mode == "diagnose":
        journal.report(finding)
        return None
    error = RuntimeError(finding.summary)
    journal.attach(error, [finding], "Raised this error, since torch would have aborted the process.")
    return error


def _what_is_lacking(torch: Any, model: Model, name: str, provided: list[Finding]) -> Finding | None:
    environment = running_environment()
    for operator in models.custom_operators(model):
        is_class = operator.partition("::")[2][:1].isupper()
        if not is_class and not torch._C._jit_get_schemas_for_operator(operator):
            from torchguard.hooks.load_failures import provide

            provided += filter(None, [provide(operator, name)])
            if not torch._C._jit_get_schemas_for_operator(operator):
                return models.operator_finding(operator, name, environment)
    install = torch_of(environment)
    return models.skew_finding(model, name, install) if install else None
