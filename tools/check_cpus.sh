#!/usr/bin/env bash
# Tests under qemu-user, from x86-64 Linux: the installed package on older CPUs, and the C layer on aarch64.
# The kernels for AVX-512 and VNNI, which qemu lacks, run through SIMDe 0.8: DRIVER_SIMDE names its include folder.
set -euo pipefail
simde=${DRIVER_SIMDE:?name the include folder of SIMDe}
unset DRIVER_SIMDE
cd "$(dirname "$0")/.."
# Away from the checkout, so that Python finds the installed package.
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r csrc tests pyproject.toml "$work"
cd "$work"
export OPENBLAS_NUM_THREADS=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
unset OPENBLAS_CORETYPE # it would force kernels that the emulated CPU lacks
python=$(python -c 'import sys; print(sys.executable)')

driver_tests=(tests/_engine/test_{c_driver,narrow_kernels}.py)
DRIVER_CC=aarch64-linux-gnu-gcc DRIVER_EMULATOR="qemu-aarch64 -L /usr/aarch64-linux-gnu" \
    python -m pytest -q "${driver_tests[@]}" -k "driver and not pairs"
DRIVER_SIMDE=$simde python -m pytest -q "${driver_tests[@]}" -k avx
for entry in "Haswell avx2" "Nehalem portable"; do
    read -r cpu isa <<<"$entry"
    emulated=(qemu-x86_64 -cpu "$cpu,check=off" "$python")
    "${emulated[@]}" -c "import mlpfast; info = mlpfast.info(); print(info); assert info['isa'] == '$isa'"
    "${emulated[@]}" -m pytest -q tests/_engine/test_kernels.py -k "$isa and not naive and (csr or soft or accura)"
done
