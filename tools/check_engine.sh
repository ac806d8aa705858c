#!/usr/bin/env bash
# Builds the engine in a special way, outside the checkout, and tests that build. Needs Linux, GCC, and a
# `python` that has the build and test requirements.
#
#   tools/check_engine.sh address|thread|clang|coverage|faults [quick]
set -euo pipefail
cd "$(dirname "$0")/.."
check=${1:?name a check: address, thread, clang, coverage or faults}
quick=${2:-}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r csrc mlpfast tests setup.py pyproject.toml README.md LICENSE* "$work"
tools=$PWD/tools
cd "$work"
export OPENBLAS_NUM_THREADS=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1

# Python finds this build first, since it lies in the working directory.
build() { MLPFAST_CFLAGS="$*" python setup.py -q build_ext --build-lib . --build-temp objects; }
# Instrumenting takes most of a build's time, so kernels that this CPU cannot run go without. So do those of the header $1.
build_sanitized() {
    local idle=$1
    grep -qw avx512f /proc/cpuinfo || idle+=" -mavx512f"
    grep -qw avx_vnni /proc/cpuinfo || idle+=" -mavxvnni"
    cat >compiler <<END
#!/bin/sh
for mark in $idle; do
    case "\$*" in *"\$mark"*) exec gcc "\$@" -O0 -g0 -fno-sanitize=all ;; esac
done
exec gcc "\$@"
END
    chmod +x compiler
    CC=$PWD/compiler LDSHARED="gcc -shared" build "${@:2}"
}
# A sanitizer's report must get past pytest's capture.
run() { LD_PRELOAD=${runtime:-} "$(python -c 'import sys; print(sys.executable)')" -m pytest -q --capture=sys "$@"; }

engine_tests=(tests/_engine/test_{kernels,thread_plans,pool,guard_pages,replay}.py tests/_data/test_{inputs,scaling}.py)
engine_tests+=(tests/_training/test_{dropout,overflow,weighting}.py)
engine_tests+=(tests/test_layer{s,_graphs}.py tests/_training/test_{own_training,stream}.py)
engine_tests+=(tests/_engine/test_narrow_kernels.py tests/network/test_quantize.py)
engine_tests+=(tests/tabular/test_tabular_{columns,exports}.py)
# The full data sets would add much time and no new path.
engine_tests+=(--deselect=tests/{_data/test_scaling.py::test_{mnist,real_pixels},network/test_quantize.py::test_few_labels})
level=-O1
if [ -n "$quick" ]; then
    engine_tests=(tests/_engine/test_{thread_plans,pool,guard_pages,replay}.py tests/test_layer{s,_graphs}.py)
    engine_tests+=(tests/_training/test_{own_training,stream}.py tests/_engine/test_narrow_kernels.py)
    chosen="random_networks or guard or callers or finite_differences or keep_everything or lazy or c_function"
    engine_tests+=(-k "$chosen or residual_sum or between_chunks or (int8 and (each_edge or nan) and not driver)")
    level=-O0
fi

case $check in
address)
    build_sanitized "${quick:+portable.h}" $level -g1 -fsanitize=address,undefined -fno-sanitize-recover=all
    # Python leaves memory allocated at exit.
    ASAN_OPTIONS=detect_leaks=0 runtime="$(gcc -print-file-name=libasan.so) $(gcc -print-file-name=libstdc++.so)" \
        run "${engine_tests[@]}"
    ;;
thread)
    build_sanitized portable.h $level -g1 -fsanitize=thread -Wno-tsan
    TSAN_OPTIONS=halt_on_error=1 runtime=$(gcc -print-file-name=libtsan.so) \
        run tests/_engine/test_pool.py ${quick:+-k "not 16"}
    ;;
clang)
    CC=clang LDSHARED="clang -shared" build
    run "${engine_tests[@]}"
    ;;
coverage)
    build -Og --coverage
    run "${engine_tests[@]}" tests/_engine/test_machine.py tests/_training/test_{regression,validation}.py \
        -k "not (test_steps or each_edge or real_threads or repeat_their or rows_so_wide)"
    find objects -name '*.gcda' -print0 | xargs -0 gcov --json-format --stdout | python "$tools/c_coverage.py"
    ;;
faults)
    python "$tools/planted_faults.py" plant
    build -Og -include planted.h
    python "$tools/planted_faults.py" test
    ;;
*) echo "no such check: $check" >&2 && exit 2 ;;
esac
