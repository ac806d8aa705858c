"""The binding of the C engine in csrc/, and what it finds on this machine."""

from .machine import (
    MOST_THREADS,
    allowed_threads,
    current_isa,
    default_threads,
    info,
    load_blas,
    threads_for_jobs,
    uses_dot_products,
)
from .native import *  # noqa: F403
