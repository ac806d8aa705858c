#!/usr/bin/env bash
# Builds a wheel from the last commit's sdist, then checks and runs it with the sources deleted. Linux only.
# Usage: tools/check_package.sh [FOLDER TO KEEP THE WHEEL IN]
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
dist=$(realpath -m "${1:-$work/dist}")
git clone -q "$(dirname "$0")/.." "$work/source"
cd "$work"

python3 -m venv tools
tools/bin/pip install -q build auditwheel mypy
tools/bin/python -m build --outdir "$dist" source >build.log 2>&1 || { cat build.log; exit 1; }
rm -rf source
wheel=$(echo "$dist"/mlpfast-*.whl)

tools/bin/auditwheel show "$wheel" | tee audit.log
tr '\n' ' ' <audit.log | grep -q 'platform tag: *"manylinux'
python3 -m zipfile -l "$wheel" >files.log
for file in py.typed native.pyi table_row.h licenses/LICENSE OPENBLAS_LICENSE.txt mnist_sample/NOTICE.txt; do
    grep -q "$file" files.log || { echo "The wheel lacks $file"; exit 1; }
done

python3 -m venv user
user/bin/pip install -q "$wheel"
user/bin/mlpfast demo
cat >use.py <<'PYTHON'
from typing import assert_type
import mlpfast
net = mlpfast.MLP([4, 64, 2], backend="blas")
assert_type(net.n_parameters, int)
net.fit([[0, 0, 0, 1], [1, 0, 0, 0]], [0, 1], epochs=1)
PYTHON
user/bin/python use.py
tools/bin/mypy --strict --python-executable user/bin/python use.py
