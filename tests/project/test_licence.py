"""The licence expression and the README name all that the wheel's OpenBLAS holds."""

import re
import tomllib
from pathlib import Path

import _mlpfast

ROOT = Path(__file__).parents[2]
# The file uses a retired SPDX name; its text grants any later version, and version 3.1 of the exception.
SPDX = {"GPL-3.0-with-GCC-exception": "GPL-3.0-or-later WITH GCC-exception-3.1"}


def test_every_bundled_licence_is_listed():
    shipped = Path(_mlpfast.__file__).with_name("OPENBLAS_LICENSE.txt").read_text(encoding="utf-8")
    bundled = {SPDX.get(name, name) for name in re.findall(r"^License: (.+)$", shipped, re.MULTILINE)}
    expression = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]["license"]
    assert {term.strip("()") for term in expression.split(" AND ")} == bundled | {"MIT", "CC-BY-SA-3.0"}
    paragraph = (ROOT / "README.md").read_text(encoding="utf-8").rpartition("\n\n")[2]
    assert all(name in paragraph for name in ("OpenBLAS", "LAPACK", "libgfortran", "MNIST"))
