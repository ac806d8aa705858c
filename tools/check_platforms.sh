#!/usr/bin/env bash
# From x86-64 Debian, as root: builds wheels for other systems and tests them as far as Linux can. It installs what it
# needs from apt, PyPI and, with micromamba, conda-forge.
#
#   tools/check_platforms.sh [linux] [windows] [arm] [macos] [free-threaded]      by default, the first three
#
# KEEP names a folder that keeps the downloads between runs.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
work=${KEEP:-$(mktemp -d)}
[ -n "${KEEP:-}" ] || trap 'rm -rf "$work"' EXIT
unset PYTHONPATH OPENBLAS_CORETYPE MLPFAST_DATA

requirements() { python3 -c "import tomllib; print(*tomllib.load(open('$checkout/pyproject.toml', 'rb'))$1, sep='\n')"; }
apt_install() {
    dpkg -s "$@" &>/dev/null ||
        flock "$work/apt.lock" sh -c 'apt-get update -qq && apt-get install -y -qq --no-install-recommends "$@"' - "$@" >/dev/null
}
conda_install() { [ -d "$work/$1/conda-meta" ] || flock "$work/conda.lock" micromamba create -q -y -p "$work/$1" -c conda-forge "${@:2}" >/dev/null; }

[ -d "$work/venv" ] || python3 -m venv "$work/venv"
source "$work/venv/bin/activate"
requirements "['build-system']['requires']" | sed 's/;.*//' | pip install -q -r /dev/stdin
version=$(python -c 'import sysconfig; print(sysconfig.get_python_version())') # the other systems get the same
openblas=$(requirements "['build-system']['requires']" | grep openblas)
mapfile -t for_tests < <(requirements "['project']['dependencies']")
for_tests+=(pytest hypothesis scipy pillow threadpoolctl)

# Folder of packages, wheel platform, then what to install for another system's Python.
pip_for() { pip install -q --upgrade --target "$1" --platform "$2" --python-version "$version" --only-binary=:all: "${@:3}"; }

# Builds work on a copy, and leave the checkout clean.
copy_source() {
    rm -rf "$work/$1-source"
    mkdir "$work/$1-source"
    cp -r csrc mlpfast setup.py pyproject.toml README.md LICENSE "$work/$1-source"
}

# Name, Zig's target, wheel platform and the extension's suffix.
cross_build() {
    copy_source "$1"
    rm -rf "$work/$1-wheel"
    MLPFAST_TARGET=$2 MLPFAST_TARGET_PYTHON=$work/$1 SETUPTOOLS_EXT_SUFFIX=$4 pip wheel -q --no-deps --no-build-isolation \
        --config-settings=--build-option=--plat-name="$3" -w "$work/$1-wheel" "$work/$1-source"
}

# Name, then the command that runs its Python. Goes to a folder with the tests, and keeps the command for the exchange.
enter() {
    rm -rf "$work/$1-run"
    mkdir "$work/$1-run"
    cp -r tests pyproject.toml "$work/$1-run"
    cd "$work/$1-run"
    printf '%q ' "${@:2}" >python-command
}

# Name, pytest's -k, then the command that runs Python.
check() {
    local python=("${@:3}")
    enter "$1" "${python[@]}"
    "${python[@]}" -m mlpfast info
    "${python[@]}" -m mlpfast demo --epochs 2
    "${python[@]}" -m mlpfast bench --workloads surrogate
    "${python[@]}" -m pytest -q -p no:cacheprovider -k "not (driver or full_protocol or few_labels) and $2" \
        tests/_engine/test_{kernels,narrow_kernels,guard_pages,reference_bits,pool,concurrency,machine}.py \
        tests/_io/test_saving.py tests/_training/test_{interrupts,stream}.py tests/network/test_quantize.py \
        tests/cli/test_{cli,demo}.py
}

# This system only takes part in the exchange of models.
linux() {
    copy_source linux
    pip install -q --upgrade --no-build-isolation --target "$work/linux" "$work/linux-source"
    enter linux env PYTHONPATH="$work/linux" python
}

windows() {
    apt_install wine wine64
    conda_install windows --platform win-64 python="$version"
    pip_for "$work/windows/Lib/site-packages" win_amd64 "$openblas" "${for_tests[@]}" colorama scikit-learn matplotlib onnx
    cross_build windows x86_64-windows-gnu win_amd64 ".cp${version/./}-win_amd64.pyd"
    pip_for "$work/windows/Lib/site-packages" win_amd64 --no-deps "$work"/windows-wheel/*.whl
    # Packages written in Rust need a function that Wine 8 lacks.
    echo 'int SystemFunction036(void *, unsigned);
          __declspec(dllexport) int ProcessPrng(void *to, long long n) { return SystemFunction036(to, n) & 1; }' >"$work/prng.c"
    python -m ziglang cc -target x86_64-windows-gnu -shared "$work/prng.c" -ladvapi32 -o "$work/windows/bcryptprimitives.dll"
    # Python's own library does without two more.
    echo 'import sys, _winapi; sys.modules["_wmi"] = None; del _winapi.CopyFile2' >"$work/windows/Lib/sitecustomize.py"
    local wine
    wine=$(dpkg -L wine64 | grep '/wine/wine64$')
    "$wine" winecfg -v win10
    check windows "not (naive or portable)" "$wine" "$work/windows/python.exe"
}

arm() {
    apt_install qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross llvm-19
    python tools/neon_rate.py llvm-mca-19 aarch64-linux-gnu-gcc -fno-schedule-insns
    conda_install arm --platform linux-aarch64 python="$version"
    local packages=$work/arm/lib/python$version/site-packages platform=manylinux_2_28_aarch64
    pip_for "$packages" $platform --platform manylinux2014_aarch64 "$openblas" "${for_tests[@]}"
    cross_build arm aarch64-linux-gnu.2.28 $platform ".cpython-${version/./}-aarch64-linux-gnu.so"
    pip_for "$packages" $platform --no-deps "$work"/arm-wheel/*.whl
    # Through a script, so that Python can start more of itself.
    printf '#!/bin/sh\nexec qemu-aarch64 -cpu neoverse-n1 -L /usr/aarch64-linux-gnu -0 "$0" "$0.elf" "$@"\n' >"$work/arm/bin/emulated"
    chmod +x "$work/arm/bin/emulated"
    ln -sf "python$version" "$work/arm/bin/emulated.elf"
    check arm "not (naive or blas or portable or float64 or test_cli or concurrency or interrupts or demo_trains or working_memory)" "$work/arm/bin/emulated"
}

macos() {
    apt_install llvm-19
    while read -r conda target platform; do
        CONDA_OVERRIDE_OSX=11.0 conda_install "$conda" --platform "$conda" --no-deps python="$version"
        pip_for "$work/$conda/packages" "$platform" numpy "$openblas"
        PATH=/usr/lib/llvm-19/bin:$PATH cross_build "$conda" "$target" "$platform" ".cpython-${version/./}-darwin.so"
        python -m zipfile -e "$work/$conda-wheel"/*.whl "$work/$conda-wheel"
        llvm-otool-19 -D "$work/$conda-wheel/_mlpfast/lib/libmlpfastownblas.dylib" | grep @rpath/libmlpfastownblas.dylib
        python tools/check_signature.py "$work/$conda-wheel/_mlpfast/lib/libmlpfastownblas.dylib"
    done <<<"osx-arm64 aarch64-macos.11.0 macosx_11_0_arm64
             osx-64 x86_64-macos.11.0 macosx_11_0_x86_64"
}

free-threaded() {
    conda_install free-threaded python-freethreading pip
    local python=$work/free-threaded/bin/python
    "$python" -m pip install -q --only-binary=:all: "${for_tests[@]}" scikit-learn
    copy_source free-threaded
    "$python" -m pip install -q --no-deps --force-reinstall "$work/free-threaded-source"
    enter free-threaded "$python"
    "$python" -c 'import sys, mlpfast; assert not sys._is_gil_enabled()'
    "$python" -m pytest -q tests/_engine/test_{pool,concurrency}.py
}

export WINEPREFIX=$work/wine WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml,winedbg.exe=;ucrtbase=n,b"
read -ra systems <<<"${*:-linux windows arm}"
declare -A jobs
for system in "${systems[@]}"; do
    ("$system" </dev/null 2>&1 | cat >"$work/$system.log") & # Python under Wine needs pipes
    jobs[$system]=$!
done
status=0
for system in "${systems[@]}"; do
    wait "${jobs[$system]}" || status=1
    echo "== $system" && cat "$work/$system.log"
done
[ $status = 0 ] || exit 1

# Twice, so that each system also reads the models of those after it.
rm -rf "$work/models"
for system in "${systems[@]}" "${systems[@]}"; do
    [ "$system" != macos ] || continue
    (cd "$work/$system-run" && eval "$(cat python-command) tests/support/exchange_models.py ../models $system") </dev/null 2>&1 | cat
done
