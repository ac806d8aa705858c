"""What this machine offers: instruction sets, cores and BLAS."""

import functools
import math
import os
import sys
from typing import Any

from .._checks import choice
from .._version import __version__
from . import native

MOST_THREADS = 256
SUPPORTED_ISAS = tuple(isa for isa in native.ISAS if native.isa_supported(isa))


def current_isa() -> str:
    wanted = os.environ.get("MLPFAST_ISA") or SUPPORTED_ISAS[0]
    return choice("MLPFAST_ISA, on this CPU,", wanted.strip().lower(), SUPPORTED_ISAS)


def uses_dot_products() -> bool:
    return (
        choice("MLPFAST_DOT_PRODUCTS", os.environ.get("MLPFAST_DOT_PRODUCTS", "").strip() or "1", ("0", "1"))
        == "1"
    )


def _read(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except OSError:
        return ""


@functools.cache
def _quota(root: str = "/sys/fs/cgroup", membership: str = "/proc/self/cgroup") -> int:
    """The tightest CPU limit, in cores, of this process's control groups and those above them."""
    limits = []
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        names = group.split("/")
        for part in ("/".join(names[: depth + 1]) for depth in range(len(names))):
            if not controllers:  # version 2
                limits.append(_read(f"{root}{part}/cpu.max"))
            elif "cpu" in controllers.split(","):
                for folder in (f"{root}/cpu{part}", f"{root}/{controllers}{part}"):
                    limits.append(
                        f"{_read(f'{folder}/cpu.cfs_quota_us')} {_read(f'{folder}/cpu.cfs_period_us')}"
                    )
    pairs = [pair for pair in map(str.split, limits) if len(pair) == 2 and pair[0].isdigit()]
    return min((math.ceil(int(time) / int(period)) for time, period in pairs), default=MOST_THREADS)


@functools.cache
def machine_cores() -> int:
    return os.cpu_count() or 1


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return min(allowed, _quota(), MOST_THREADS)


def default_threads() -> int:
    # joblib sets this variable in its workers. It may list a count for each level of nesting.
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(usable_cores(), (int(asked) if asked.isdecimal() else 0) or MOST_THREADS)


def threads_for_jobs(n_jobs: int | None) -> int | None:
    """scikit-learn's `n_jobs`, where -1 is all cores and -2 all but one, as a `threads` setting."""
    if n_jobs is None:
        return None
    return min(n_jobs, MOST_THREADS) if n_jobs > 0 else max(1, default_threads() + 1 + n_jobs)


def allowed_threads(asked: int | None) -> int:
    """How many ways a network may split its work. This also tells the pool how many threads to run."""
    native.set_cores(usable_cores())
    # Capped by the machine's CPUs, not by this process's share, so that the bits do not depend on that.
    return min(asked or default_threads(), machine_cores())


@functools.cache
def load_blas() -> tuple[str, str]:
    """Load our OpenBLAS, which takes some milliseconds, and return its version and kernel."""
    name = "libmlpfastownblas" + {"darwin": ".dylib", "win32": ".dll"}.get(sys.platform, ".so")
    return native.open_blas(os.fsencode(os.path.join(os.path.dirname(native.MODULE_PATH), "lib", name)))


def _cpu_name() -> str:
    import platform
    import subprocess

    if sys.platform == "darwin":
        command = ["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"]
        return subprocess.check_output(command, text=True).strip()
    if sys.platform == "win32":
        import winreg

        with winreg.OpenKey(
            winreg.HKEY_LOCAL_MACHINE, r"HARDWARE\DESCRIPTION\System\CentralProcessor\0"
        ) as key:
            return str(winreg.QueryValueEx(key, "ProcessorNameString")[0]).strip()
    names = [line for line in _read("/proc/cpuinfo").splitlines() if line.startswith("model name")]
    return names[0].partition(":")[2].strip() if names else platform.machine()


class Info(dict[str, Any]):
    """A dict that prints one fact a line."""

    def __repr__(self) -> str:
        shown = {
            key: ", ".join(value) or "none" if isinstance(value, list) else value
            for key, value in self.items()
        }
        return "\n".join(f"{key:<12} {value}" for key, value in shown.items())


def info() -> Info:
    """The version, CPU, kernels in use (`isa`) and on offer (`isas`), the narrow types that the CPU
    multiplies in one instruction (`dot_products`), BLAS and the default thread count."""
    configuration, kernel = load_blas()
    return Info(
        version=__version__,
        cpu=_cpu_name(),
        isa=current_isa(),
        isas=list(SUPPORTED_ISAS),
        dot_products=[
            name
            for name in native.PRECISIONS
            if uses_dot_products() and native.has_dot_products(current_isa(), name)
        ],
        blas=" ".join(configuration.split()[:2]),
        blas_kernel=kernel,
        threads=default_threads(),
    )
