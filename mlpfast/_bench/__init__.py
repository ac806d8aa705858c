"""What `mlpfast bench` and the tools in benchmarks/ share: workloads, machine facts, timings and reports."""

from .backends import BACKENDS, TimedCall, check_outputs, prepare, result_row, seconds_per_call, time_backends
from .chart import Panel, draw_bars, draw_runs
from .machine import OPENBLAS_OVERRIDES, describe, machine_facts
from .report import load_run, results_table, save_run, side_by_side
from .workloads import MODES, TRAINING, WORKLOADS, Array, Mode, Workload, examples
