"""Shows that the tests notice wrong C. Run by `check_engine.sh faults`, in a copy of the checkout.

All faults go into one build, and the environment variable FAULT switches one of them on.
"""

import os
import subprocess
import sys
from pathlib import Path

# File, a right expression and a wrong one.
FAULTS = [
    (
        "kernels/sparse_tiles.h",
        "s->first == s->last && (!s->last || kind == MLP_DESCEND || kind == MLP_ADD)",
        "true",
    ),
    ("kernels/dots.h", "(unsigned)k % LANES", "LANES"),
    ("kernels/updates.h", "r->nesterov", "false"),
    ("kernels/activations.h", "0.3989422804014327", "0.3989"),
    ("kernels/losses.h", "1 - parameter", "parameter"),
    ("kernels/losses.h", "value + (logit - logit)", "value"),
    ("exec/step.c", "mlp_window(p, p->tensors[0].value, row, 0).data", "p->tensors[0].value.data"),
    ("kernels/csr.h", "input < inputs.end", "input < inputs.end - 1"),
    ("exec/op_list.c", "p->rows_before ? MLP_ADD : MLP_STORE", "MLP_STORE"),
    ("exec/optimizer.c", "steps_before + 1", "steps_before + 2"),
    ("ops/dense_parallel.c", "op->source ? MLP_BARRIER : MLP_DONE", "MLP_DONE"),
    ("platform/pool.c", "task < j->tasks", "task < j->threads"),
]
TESTS = [
    "tests/_engine/test_thread_plans.py::test_random_networks",
    "tests/_engine/test_replay.py",
    "tests/_engine/test_guard_pages.py::test_rows_read_in_place",
    "tests/_engine/test_kernels.py::test_csr_rows",
    "tests/_engine/test_pool.py::test_callers_compete_for_a_pool_that_falls_asleep",
    "tests/_engine/test_thread_plans.py::test_steps[[20, 33, 3]-4097-1.0-2]",
    "tests/_engine/test_thread_plans.py::test_steps[[47, 257, 513, 5]-17-1.0-3]",
]
HEADER = """#define _GNU_SOURCE
#include <stdlib.h>
static int fault;
__attribute__((constructor)) static void choose_fault(void) { fault = atoi(getenv("FAULT")); }
"""


def plant() -> None:
    Path("planted.h").write_text(HEADER)
    for number, (name, right, wrong) in enumerate(FAULTS, 1):
        path = Path("csrc", name)
        if right not in path.read_text():
            sys.exit(f"{path} no longer holds `{right}`")
        path.write_text(path.read_text().replace(right, f"(fault == {number} ? ({wrong}) : ({right}))"))


def failure(number: int) -> str | None:
    command = [sys.executable, "-m", "pytest", "-xq", "--tb=no", *TESTS]
    run = subprocess.run(command, env=os.environ | {"FAULT": str(number)}, capture_output=True, text=True)
    if run.returncode < 0:
        return f"signal {-run.returncode}"
    if run.returncode > 1:
        sys.exit(run.stdout + run.stderr)
    return next((line for line in run.stdout.splitlines() if line.startswith("FAILED")), None)


def test() -> None:
    if problem := failure(0):
        sys.exit(f"the tests fail with no fault switched on: {problem}")
    missed = 0
    for number, (name, right, wrong) in enumerate(FAULTS, 1):
        problem = failure(number)
        missed += problem is None
        print(f"{name}: `{right}` -> `{wrong}`: {problem or 'MISSED'}", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    {"plant": plant, "test": test}[sys.argv[1]]()
