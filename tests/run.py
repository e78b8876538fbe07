"""Sets everything up and runs the tests. Other arguments go to pytest.

--quick   only with the torch in .venv; tests that need another skip
--matrix  the tests that hold for any torch, on each from 1.13 to 2.16, and the rest on Python 3.9 and 3.13 too
"""

import os
import subprocess
import sys
import venv
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[1]
PYTHON = PROJECT / ".venv" / ("Scripts" if os.name == "nt" else "bin") / "python"


def main(arguments):
    if Path(sys.prefix) != PROJECT / ".venv":
        if not PYTHON.exists():
            venv.create(PROJECT / ".venv", with_pip=True)
        install = [PYTHON, "-m", "pip", "install", "--quiet", "--editable", f"{PROJECT}[test]", "torch==2.13.0"]
        subprocess.run(install, check=True)
        return subprocess.call([PYTHON, __file__, *arguments])
    from support import environments

    quick, matrix = "--quick" in arguments, "--matrix" in arguments
    if sys.platform == "linux" and not quick:
        environments.provide(environments.ENVIRONMENTS if matrix else environments.USUAL)
    pytest = ["-m", "pytest", "-n", "auto", *(each for each in arguments if each not in ("--quick", "--matrix"))]
    if not matrix:
        return subprocess.call([PYTHON, *pytest, *["--torch=current"] * quick], cwd=PROJECT)
    statuses = [subprocess.call([PYTHON, *pytest, "--torch=1.13,2.4,current,2.14,2.15,2.16"], cwd=PROJECT)]
    for name in ("python-3.9", "python-3.13"):
        python = environments.HOME / name / "bin" / "python"
        install = [PYTHON, "-m", "uv", "pip", "install", "--quiet", "--python", python, "-e", f"{PROJECT}[test]"]
        subprocess.run(install, check=True)
        statuses.append(subprocess.call([python, *pytest, "--torch=current"], cwd=PROJECT))
    return max(statuses)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
