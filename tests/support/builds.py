"""Small native programs and libraries, built for the real loader."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest


def build(output, source, *flags, compiler="gcc", language="c"):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    output = Path(output)
    output.parent.mkdir(parents=True, exist_ok=True)
    command = [compiler, "-x", language, "-", "-x", "none", "-o", output, *flags]
    done = subprocess.run(list(map(str, command)), input=source, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return output


def shared_library(path, source="int unused;", *flags, soname=None):
    return build(path, source, "-shared", "-fPIC", f"-Wl,-soname,{soname or Path(path).name}", *flags)


def fake_driver(folder, *, status=0, cuda=13000):
    """Stands in for a driver, on a machine that has none."""
    source = f"""
        int cuInit(unsigned flags) {{ return {status}; }}
        int cuDriverGetVersion(int *version) {{ *version = {cuda}; return 0; }}
    """
    return shared_library(Path(folder) / "libcuda.so.1", source)


def against_torch(python, output, source, *flags):
    root = Path(python.torch.root)
    is_new_abi = bool(re.search(rb"_ZN3c10\w+__cxx11", (root / "lib" / "libc10.so").read_bytes()))
    standard = "c++14" if python.torch.release < (2, 1) else "c++17" if python.torch.release < (2, 13) else "c++20"
    options = [f"-std={standard}", f"-D_GLIBCXX_USE_CXX11_ABI={int(is_new_abi)}", "-w", f"-I{root}/include"]
    paths = [f"-L{root}/lib", f"-Wl,-rpath,{root}/lib", "-Wl,--allow-shlib-undefined"]
    return build(output, source, *options, *paths, *flags, compiler="g++", language="c++")


MAKES_A_CUDA_TENSOR = """
#include <ATen/ops/ones.h>
#include <iostream>
int main() { std::cout << "sum " << at::ones({3}, at::kCUDA).sum().item().toDouble() << std::endl; }
"""
DROPS_CUDA = ("-Wl,--as-needed", "-ltorch_cpu", "-lc10", "-lstdc++", "-ltorch_cuda", "-ltorch")
