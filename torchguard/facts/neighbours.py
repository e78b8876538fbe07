"""The CUDA libraries that other inference runtimes will ask the loader for."""

from __future__ import annotations

import glob
import os
import re

from torchguard.facts.process import Environment

PACKAGES = ("ctranslate2", "onnxruntime")


def cuda_needs(folder: str, environment: Environment) -> tuple[list[str], list[str]] | None:
    """The files that a package loads for the GPU and the names that it opens, or None where it will not."""
    provider = os.path.join(folder, "capi", "libonnxruntime_providers_cuda.so")
    if os.path.exists(provider):
        return [provider], []
    cores = glob.glob(os.path.join(glob.escape(folder) + ".libs", "libctranslate2*.so*"))
    if not cores:
        return None
    from torchguard.facts.elf import strings_with
    from torchguard.facts.loader import Loader

    # One CTranslate2 wheel serves the CPU too, and without a driver that is all that it can be for.
    if Loader(environment).find("libcuda.so.1") is None:
        return None
    names = (name for name in strings_with(cores[0], b"libcublas.so.") if re.fullmatch(r"libcublas\.so\.\d+", name))
    return cores[:1], list(dict.fromkeys(names))
