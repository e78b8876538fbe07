"""Which tools name the culprit of a real fault. Needs the environments that tests/run.py prepares.

A tool counts where its output holds the culprit's name with the fault, and not without it.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.builds import fake_driver
from support.environments import HOME
from support.harness import Python

TOOLS = {
    "torchguard doctor": ["-m", "torchguard", "doctor"],
    "collect_env": ["-m", "torch.utils.collect_env"],
}


def faults(sound, scratch):
    def wheel(name, project):
        return HOME / name / "nvidia" / project / "lib"

    yield (
        "old nvJitLink on the path",
        sound,
        {"LD_LIBRARY_PATH": wheel("nvjitlink-12.0", "nvjitlink")},
        "12.0/nvidia/nvjitlink/lib/libnvJitLink",
    )
    yield (
        "old cuDNN on the path",
        sound,
        {"LD_LIBRARY_PATH": wheel("cudnn-9.0", "cudnn")},
        "cudnn-9.0/nvidia/cudnn/lib/lib",
    )
    yield "old NCCL in LD_PRELOAD", sound, {"LD_PRELOAD": wheel("nccl-2.18", "nccl") / "libnccl.so.2"}, "libnccl.so.2"
    yield "stub as the driver", sound, {"LD_LIBRARY_PATH": fake_driver(scratch / "d", status=34).parent}, "stub"
    yield "NVRTC absent", sound.altered({"nvidia/cuda_nvrtc": None}), {}, "libnvrtc"
    yield "cuFFT wheel absent", sound.altered({"nvidia/cufft": None}), {}, "libcufft"


def main(scratch):
    sound = Python.named("2.4", scratch)
    subprocess.run(
        [sys.executable, "-m", "uv", "pip", "install", "-q", "--target", scratch / "tools", "cuda-doctor", "pip"],
        check=True,
    )
    TOOLS["cuda-doctor"] = [scratch / "tools" / "bin" / "cuda-doctor", "diagnose"]

    def output(python, command, variables):
        result = python.execute(python.executable, *command, PYTHONPATH=scratch / "tools", COLUMNS=999, **variables)
        return "crashes" if "Traceback" in result.stderr else result.stdout

    healthy = {tool: output(sound, command, {}) for tool, command in TOOLS.items()}
    assert "crashes" not in healthy.values()
    print("| Fault |", " | ".join(TOOLS), "|")
    for name, python, variables, culprit in faults(sound, scratch):
        said = {tool: output(python, command, variables) for tool, command in TOOLS.items()}
        named = {tool: culprit in text and culprit not in healthy[tool] for tool, text in said.items()}
        print(
            f"| {name} |",
            " | ".join("yes" if named[tool] else said[tool] if said[tool] == "crashes" else "no" for tool in TOOLS),
            "|",
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
