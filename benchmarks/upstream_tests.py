"""Runs PyTorch's own test_jit.py and test_serialization.py with and without the guard, and compares each test.

usage: upstream_tests.py PYTORCH_SOURCE PYTHON

PYTHON has that source's torch, the guard, pytest, expecttest and hypothesis. Debian's `pytorch` source package
holds the tests of 1.13.1.
"""

import os
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree


def outcomes(source, python, name, mode):
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.xml")
        variables = {**os.environ, "TORCHGUARD": mode, "TORCHGUARD_LOG": "off", "XDG_CACHE_HOME": scratch}
        command = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--noconftest", f"--junitxml={report}", name]
        subprocess.run(command, cwd=Path(source, "test"), env=variables, capture_output=True)
        return {
            f"{case.get('classname')}.{case.get('name')}": next(
                (child.tag for child in case if child.tag in ("failure", "error", "skipped")), "passed"
            )
            for case in ElementTree.parse(report).iter("testcase")
        }


def main(source, python):
    for name in ("test_serialization.py", "test_jit.py"):
        with ThreadPoolExecutor(2) as pool:
            plain, guarded = pool.map(lambda mode, name=name: outcomes(source, python, name, mode), ("0", "1"))
        print(name, "unguarded:", dict(Counter(plain.values())))
        for test in sorted(plain.keys() | guarded.keys()):
            if plain.get(test) != guarded.get(test):
                print(f"  changed: {test}: {plain.get(test)} -> {guarded.get(test)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
