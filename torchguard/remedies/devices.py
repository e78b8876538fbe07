"""Which devices the running torch lacks, why, and where their work goes."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from functools import lru_cache

import torch

from torchguard import settings
from torchguard.diagnoses.catalogue import CATALOGUE
from torchguard.diagnoses.finding import Finding
from torchguard.facts import job, machine, suspicion
from torchguard.facts.install import torch_of
from torchguard.facts.process import VARIABLES, running_environment
from torchguard.remedies.portable import Move


def gpu_count(*, keep_fork_safe: bool = False) -> int:
    """Asking CUDA breaks a later fork, so a program that would not have asked gets NVML's answer."""
    if not hasattr(torch._C, "_cuda_getDeviceCount"):
        return 0
    if not keep_fork_safe or torch.cuda.is_initialized() or torch.version.hip:
        return int(torch._C._cuda_getDeviceCount())
    environment = running_environment()
    install = torch_of(environment)
    if sys.platform == "linux" and install:
        in_doubt = suspicion.driver_in_doubt(environment, install)
        if _no_gpu_finding() if in_doubt else not machine.has_gpu_nodes():
            return 0
    return len(machine.visible_gpus(environment.variables.get("CUDA_VISIBLE_DEVICES"), machine.ask_nvml().gpus))


def is_missing(device: str, gpus: int) -> bool:
    kind, _, index = device.partition(":")
    if kind == "cuda":
        return int(index or 0) >= gpus
    if kind not in ("mps", "xpu", "npu", "hpu", "mtia"):
        return False
    backend = getattr(torch.backends if kind == "mps" else torch, kind, None)
    return not (backend and backend.is_available())


def move_for(devices: Iterable[str], gpus: int, target: str | None = None) -> Move | None:
    """The move that takes the missing ones among these to the target: by default the current GPU, else the CPU."""
    missing = [device for device in devices if is_missing(device, gpus)]
    return (
        Move.of(missing, target or (f"cuda:{torch.cuda.current_device()}" if gpus else "cpu"), gpus)
        if missing
        else None
    )


def outcome_of(move: Move) -> str:
    return "degraded" if move.target == "cpu" else "healed"


def may_fall_back(move: Move, device: str) -> bool:
    """Whether a device that the caller asked for may be swapped. Two ranks never come to share a GPU."""
    shares_gpu = move.target != "cpu" and job.may_share_node()
    return (
        settings.device_fallback
        and not shares_gpu
        and settings.permits(why_missing(device, move.kept).code, outcome_of(move))
    )


def _no_gpu_finding() -> Finding | None:
    return _why_no_gpu(tuple(map(os.environ.get, VARIABLES)))


@lru_cache(maxsize=4)
def _why_no_gpu(variables: object) -> Finding | None:
    from torchguard.diagnoses.cuda import why_no_gpu

    return why_no_gpu(running_environment())


def why_missing(device: str, gpus: int) -> Finding:
    if not device.startswith("cuda"):
        summary = f"torch {torch.__version__} has no {device.partition(':')[0]} device here."
        return Finding("model-device-unavailable", summary, (), CATALOGUE["model-device-unavailable"].remedy)
    if not gpus and (finding := _no_gpu_finding()):
        return finding
    code = "device-ordinal" if gpus else "driver-init-failed"
    summary = f"{device} does not exist: this process sees {gpus} GPU{'s' * (gpus != 1)}."
    return Finding(code, summary, running_environment().show("CUDA_VISIBLE_DEVICES"), CATALOGUE[code].remedy)


def reasons(devices: Iterable[str], gpus: int) -> list[str]:
    """Evidence lines that say why the devices are missing."""
    findings = (why_missing(device, gpus) for device in sorted(set(devices)))
    return list(dict.fromkeys(f"{finding.code}: {finding.summary}" for finding in findings))
