"""What the three loaders' hooks share: looking at the file, deciding on a move, and reporting it."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from torchguard import settings
from torchguard.diagnoses.finding import Finding
from torchguard.facts.archive import TooLargeError
from torchguard.facts.glance import Glance, can_reread, opened
from torchguard.facts.install import torch_of
from torchguard.facts.model import Model, Use
from torchguard.facts.process import running_environment
from torchguard.remedies import devices, portable
from torchguard.remedies.portable import Move

_UNKNOWN_OPERATOR = (
    r"Unknown builtin op: (\w+)::(\w+)|Unknown type name '__torch__\.torch\.classes\.(\w+)\.(\w+)|"
    r"failed to resolve torch\.ops\.(\w+)\.(\w+)"
)


def name_of(source: Any) -> str:
    name = source if isinstance(source, (str, os.PathLike)) else getattr(source, "name", None)
    return os.fsdecode(name) if isinstance(name, (str, os.PathLike)) else "<a buffer>"


class Plan(NamedTuple):
    """A load that involves a missing device."""

    name: str
    model: Model
    move: Move
    outcome: str
    moves_weights: bool

    @property
    def uses(self) -> list[Use]:
        return [use for use in self.model.uses if self.move.moves(use.device)]

    @property
    def weights_finding(self) -> Finding:
        return self._finding([device for device in self.model.storages if self.move.moves(device)], [])

    @property
    def code_finding(self) -> Finding:
        return self._finding([use.device for use in self.uses], self.uses)

    def _finding(self, missing: list[str], uses: list[Use]) -> Finding:
        from torchguard.diagnoses.model_devices import device_finding

        return device_finding(self.name, missing, self.move.target, devices.reasons(missing, self.move.kept), uses)

    @property
    def unportable(self) -> list[Use]:
        return portable.unportable(self.model, self.move)

    @property
    def obstacle(self) -> Finding | None:
        """The operation that keeps the model from running where it would be moved."""
        from torchguard.diagnoses.model_devices import unportable_finding

        return unportable_finding(self.unportable, self.name) if self.unportable else None

    @contextlib.contextmanager
    def moved_copy(self, source: Any) -> Iterator[str]:
        """The path of a retargeted copy, for as long as it is needed."""
        import tempfile

        from torchguard.remedies.retarget_file import write_copy

        with tempfile.TemporaryDirectory() as folder:
            path = os.path.join(folder, "model.pt")
            with opened(source) as stream, open(path, "wb") as copy:
                write_copy(Model(stream), stream, copy, self.move)
            yield path

    def permits(self, code: str) -> bool:
        return settings.permits(code, self.outcome)

    def report_weights(self) -> None:
        report_move(self.weights_finding, self.outcome, f"Loaded them on {self.move.target}.")

    def report_code(self) -> None:
        report_move(self.code_finding, self.outcome, f"Rewrote the loaded code to use {self.move.target}.")


def report_move(finding: Finding, outcome: str, action: str) -> None:
    from torchguard.reporting import journal

    journal.report(finding, outcome, action)


def plan_for(source: Any, glance: Glance, map_location: str | None = None) -> Plan | None:
    """None for a file that needs nothing that is missing."""
    # Where weights are bound for a GPU, torch is about to ask CUDA itself.
    uses_cuda = map_location.startswith("cuda") if map_location else glance.has_cuda_weights
    gpus = devices.gpu_count(keep_fork_safe=not uses_cuda)
    if any(devices.is_missing(device, gpus) for device in glance.devices):
        with contextlib.suppress(TooLargeError), opened(source) as stream:
            return plan_of(Model(stream), name_of(source), map_location, gpus)
    return None


def plan_of(model: Model, name: str, map_location: str | None, gpus: int) -> Plan | None:
    weights = [] if map_location else list(model.storages)
    move = devices.move_for([*weights, *(use.device for use in model.uses)], gpus, map_location or _home(weights, gpus))
    if move is None or model.damage or move.target == "meta":
        return None
    outcome = "healed" if map_location else devices.outcome_of(move)  # the caller chose that device
    return Plan(name, model, move, outcome, any(map(move.moves, weights)))


def _home(weights: list[str], gpus: int) -> str | None:
    """Where the weights stay, so that the code can join them."""
    accelerators = [device for device in weights if device != "cpu"]
    return accelerators[0] if len(accelerators) == 1 and not devices.is_missing(accelerators[0], gpus) else None


def unknown_operator(error: BaseException) -> str | None:
    from torchguard.diagnoses.models import BUILTIN_NAMESPACES

    match = re.search(_UNKNOWN_OPERATOR, str(error))
    parts = list(filter(None, match.groups())) if match else []
    return "::".join(parts) if parts and parts[0] not in BUILTIN_NAMESPACES else None


def provide(operator: str, name: str) -> Finding | None:
    """Import the operator's package. Returns the finding to report once the load has worked."""
    from torchguard.diagnoses import models
    from torchguard.hooks import uncaught
    from torchguard.remedies.providers import import_provider

    if not settings.permits("model-op-unregistered", "healed"):
        return None
    try:
        module = import_provider(operator)
    except Exception as error:  # the provider is itself broken, which is the cause to name
        uncaught.diagnose(error)
        return None
    return models.operator_finding(operator, name, running_environment(), installed=True) if module else None


def report_provided(findings: list[Finding]) -> None:
    for finding in findings:
        report_move(finding, "healed", "Imported that package, and loaded the model.")


def explain_failure(error: BaseException, source: Any, loader: str) -> None:
    """Attach what the file itself says of a failed load."""
    from torchguard.diagnoses import errors, models
    from torchguard.facts import packages
    from torchguard.reporting import journal

    if not can_reread(source) or any("torchguard" in vars(each) for each in errors.chain(error)):
        return
    environment, name = running_environment(), name_of(source)
    install = torch_of(environment)
    with contextlib.suppress(TooLargeError), opened(source) as stream:
        model = Model(stream)
        finding = models.file_finding(model, name, loader)
        if operator := unknown_operator(error):
            provider = models.PROVIDERS.get(operator.partition("::")[0], ("", ""))[1]
            is_installed = provider in packages.installed(environment.sites)
            finding = models.operator_finding(operator, name, environment, installed=is_installed)
        finding = finding or (models.skew_finding(model, name, install) if install else None)
        if finding is None and any(
            each.code == "model-file-damaged" for each in errors.diagnose_error(error, environment)
        ):
            finding = models.checksum_finding(model, name)
        certain = [finding] if finding else errors.diagnose_error(error, environment, certain_only=True)
        # Sound programs try one loader and then another, so a wrong one is shown only if its error gets out.
        journal.attach(error, certain, echo=not any(each.code == "model-wrong-format" for each in certain))
