"""The measuring tools count, check and report rightly. No test here judges a time."""

import argparse
import json
from collections import Counter
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from benchmarks import compare, harness, sweep
from benchmarks.peers import with_numpy
from benchmarks.worker import EngineConfig, environment
from mlpfast._bench import TRAINING, WORKLOADS, Workload, check_outputs, examples, prepare, save_run
from mlpfast._bench.workloads import data_source
from mlpfast.cli import bench

TINY = Workload("tiny", (6, 5, 4, 3), "adam", 0.01, 8, 60, density=0.5)


@pytest.fixture(autouse=True)
def no_data_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("MLPFAST_DATA", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def run_bench(*arguments):
    parser = argparse.ArgumentParser()
    bench.register(parser.add_subparsers())
    args = parser.parse_args(["bench", *arguments])
    args.run(args)


def saved_run(path, rate, workload="tiny, batch 8"):
    facts = {
        "cpu": "A CPU",
        "isa": "avx2",
        "threads": 2,
        "blas_kernel": "Zen",
        "peak_gflops": 100,
        "data": {},
    }
    row = {"mode": "training", "workload": workload, "backend": "auto", "examples_per_second": rate}
    save_run(path, facts, [row])
    return str(path)


def comparison_row(*timings):
    keys = ("engine", "threads", "backend", "seconds", "error", "precision")
    return {
        "mode": "training",
        "label": "tiny",
        "timings": [dict(zip(keys, (*t, "float32"), strict=False)) for t in timings],
    }


def test_dense_flops_leave_out_the_first_input_gradient():
    assert TINY.for_inference(1).flops() == 2 * (30 + 20 + 12)
    assert TINY.flops() == 2 * (2 * 30 + 3 * 20 + 3 * 12)


def test_useful_flops_leave_out_zero_left_operands():
    forward = 30 * 0.1 + 20 * 0.5 + 12 * 0.25
    assert TINY.flops([0.1, 0.5, 0.25]) == pytest.approx(2 * (2 * forward + 20 * 0.25 + 12))
    net = TINY.network()
    for biases in net.biases:
        biases[...] = 0
    assert TINY.for_inference(1).useful_flops(net, np.zeros((4, 6), np.float32)) == 0


def test_random_examples_repeat_and_have_the_stated_density():
    work = replace(TINY, rows=5000, density=0.2)
    X, y = examples(work)
    assert X.dtype == np.float32
    assert np.mean(X != 0) == pytest.approx(0.2, abs=0.01)
    assert set(y) == {0, 1, 2}
    np.testing.assert_array_equal(X, examples(work)[0])


def test_without_a_data_folder_images_are_the_sample():
    X, y = examples(replace(TRAINING["fashion"], rows=9000))
    assert (X.shape, y.shape) == ((9000, 784), (9000,))
    assert "sample" in data_source("fashion-mnist")


def test_slow_backends_get_fewer_rows_but_whole_steps():
    short = prepare(TRAINING["mnist"], "naive", *examples(replace(TRAINING["mnist"], rows=2000))).workload
    assert short.batch == 64 <= short.rows < 60_000
    assert short.rows % 64 == 0


@pytest.mark.parametrize("precision", ["bfloat16", "int8"])
def test_every_workload_passes_its_check_at_each_precision(precision):
    for work in WORKLOADS:
        short = replace(work, rows=min(work.rows, 64), batch=min(work.batch, 64))
        if work.mode == "inference" or precision == "bfloat16":
            timed = prepare(short, precision, *examples(short))
            assert timed.useful_flops() > 0


def test_a_backend_with_wrong_outputs_is_refused():
    X, y = examples(check := TINY.for_checking())
    with pytest.raises(ValueError, match="untrained and the naive backend give different"):
        check_outputs("untrained", TINY.network().predict_proba(X), check, X, y)


def test_bench_saves_the_machine_and_keeps_an_earlier_run(monkeypatch, tmp_path, capsys):
    monkeypatch.setattr("mlpfast._bench.WORKLOADS", [replace(TINY, name="table")])
    monkeypatch.setenv("MLPFAST_ISA", "portable")  # so that the command's own setting is undone afterwards
    earlier = tmp_path / "mlpfast-bench-portable-1t.json"
    earlier.write_text("earlier")
    run_bench("--isa", "portable", "--threads", "1")
    saved = json.loads((tmp_path / "mlpfast-bench-portable-1t-2.json").read_text())
    assert earlier.read_text() == "earlier"
    assert (saved["machine"]["isa"], saved["machine"]["threads"]) == ("portable", 1)
    assert {"cpu", "blas_kernel", "peak_gflops"} <= saved["machine"].keys()
    assert [row["backend"] for row in saved["results"]] == ["naive", "sgemm", "auto"]
    assert all(row["useful_gflops"] < row["dense_equivalent_gflops"] for row in saved["results"])
    assert "shipped MNIST sample" in capsys.readouterr().out


def test_bench_shows_each_precision_on_one_screen(monkeypatch, capsys):
    monkeypatch.setattr(
        "mlpfast._bench.WORKLOADS", [replace(TINY, name="table", sizes=(64, 40, 3)).for_inference(9)]
    )
    run_bench()
    lines = capsys.readouterr().out.splitlines()
    (header,) = (line for line in lines if line.startswith("Workload"))
    assert header.split()[-4:] == ["sgemm", "auto", "bfloat16", "int8"]
    assert len(lines) - 1 + len(WORKLOADS) <= 32
    assert max(map(len, lines)) <= 100


def test_saved_runs_stand_side_by_side(tmp_path, capsys):
    run_bench("--compare", saved_run(tmp_path / "a.json", 1000), saved_run(tmp_path / "b.json", 2500))
    assert "| 1,000 (1.00x) | 2,500 (2.50x) |" in capsys.readouterr().out


def test_a_run_saved_by_the_first_release_still_opens(tmp_path, capsys):
    (tmp_path / "old.json").write_text("""{
     "format": "mlpfast ladder 1",
     "machine": {"cpu": "A", "isa": "avx2", "threads": 1, "blas_kernel": "Zen", "peak_gflops": 9, "data": {}},
     "ladder": [
      {"mode": "training", "workload": "tiny, batch 8", "rung": "auto", "examples_per_second": 500.0},
      {"mode": "training", "workload": "tiny, batch 8", "rung": "naive", "examples_per_second": 5.0}
     ]
    }""")
    run_bench("--compare", "old.json", saved_run(tmp_path / "new.json", 1500))
    assert "| 500 (1.00x) | 1,500 (3.00x) |" in capsys.readouterr().out


def test_saved_runs_are_drawn(tmp_path):
    pytest.importorskip("matplotlib")
    run_bench(
        "--compare", saved_run(tmp_path / "a.json", 1), saved_run(tmp_path / "b.json", 2), "--chart", "c.png"
    )
    assert (tmp_path / "c.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--isa sse9", "this CPU runs"),
        ("--threads 0", "at least 1"),
        ("--workloads cifar", "choose from mnist"),
        ("--output missing/run.json", "missing does not exist"),
        ("--output a.json", "--force"),
        ("--chart c.png", "--compare"),
        ("--compare a.json --threads 2", "no option but"),
        ("--compare a.json list.json", "list.json is not a run"),
        ("--compare a.json other.json", "no workload in common"),
    ],
)
def test_bad_arguments_name_the_cause(tmp_path, arguments, message):
    saved_run(tmp_path / "a.json", 1)
    saved_run(tmp_path / "other.json", 1, workload="other")
    (tmp_path / "list.json").write_text("[1]")
    with pytest.raises((ValueError, OSError), match=message):
        run_bench(*arguments.split())


def test_a_peer_counts_at_its_better_thread_count():
    row = comparison_row(
        ("mlpfast", None, None, [2, 2, 9], 0),
        ("mlpfast", 1, "blas", [1, 1, 1], 0),
        ("jax", 1, None, [6, 6, 1], 0),
        ("jax", 2, None, [8, 8, 8], 0),
        ("torch", 1, None, [7, 7, 7], 0),
    )
    assert harness.ratio(row) == 3
    assert sweep.best_variant(row) == (EngineConfig("mlpfast", 1, "blas"), 2)


def test_a_precision_meets_the_peers_at_it_and_above():
    ours = [("mlpfast", None, None, [1], 0, precision) for precision in ("float32", "bfloat16", "int8")]
    peers = [
        ("openvino", 1, None, [time], 0, name)
        for time, name in [(4, "float32"), (5, "bfloat16"), (2, "int8")]
    ]
    row = comparison_row(*ours, *peers)
    assert [harness.ratio(row, precision) for *_, precision in ours] == [4, 4, 2]
    assert "OpenVINO int8" in compare.precision_report("inference", [row], "int8")


@pytest.mark.parametrize("error", [1.0, float("nan")])
def test_a_wrong_result_fails_the_run(error):
    (failure,) = harness.failed_checks(
        {"rows": [comparison_row(("mlpfast", 1, None, [1], 0), ("jax", 1, None, [1], error))]}
    )
    assert "jax" in failure


def test_an_untrained_network_fails_the_training_check():
    task = harness.make_task(TINY)
    expected, scale = harness.reference(TINY)
    untrained = with_numpy.forward(task.layers, task.X)[-1]
    assert np.linalg.norm(untrained - expected) / scale > harness.TOLERANCE["training"]


@pytest.mark.parametrize("error", [1.0, float("nan")])
def test_a_wrong_result_in_a_later_process_fails_the_run(error):
    rows = [comparison_row(("jax", 1, None, [1], value)) for value in (0, error, 0)]
    assert len(harness.failed_checks({"rows": [harness.merged(rows)]})) == 1


@pytest.mark.parametrize(("fresh_processes", "starts"), [(True, 2), (False, 1)])
def test_every_round_times_each_engine_once(monkeypatch, fresh_processes, starts):
    start = Mock(wraps=harness.WorkerProcess)
    monkeypatch.setattr(harness, "WorkerProcess", start)
    args = harness.argument_parser("").parse_args(
        ["--engines", "numpy", "--rounds", "2", "--precisions", "int8"]
    )
    plan = harness.TimingPlan(0.001, 0.001, 2, fresh_processes)
    run = harness.run_comparison([TINY, TINY.for_inference(3)], args, plan)
    assert set(Counter(call.args for call in start.call_args_list).values()) == {starts}
    training, inference = run["rows"]
    assert not harness.failed_checks(run)
    assert (list(harness.peer_times(training)), list(harness.peer_times(inference))) == ([], ["numpy"])
    assert {len(timing["seconds"]) for timing in inference["timings"]} == {2}


def test_workers_lose_the_openblas_overrides(monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    assert "OPENBLAS_CORETYPE" not in environment(1)


def test_the_comparison_reports_the_ratio_of_medians_and_its_range():
    row = comparison_row(
        ("mlpfast", None, None, [1, 2, 4], 0),
        ("jax", 1, None, [5, 6, 8], 0),
        ("torch", 1, None, [1, 9, 9], 0),
    )
    row |= {"dense_equivalent_flops": 1e9, "useful_flops": 1e9}
    report = compare.mode_report("training", [row], {"isa": "avx2", "peak_gflops": 100})
    assert " 3.00x | 2.00 to 5.00 |" in report


def test_the_sweep_is_seeded_and_spans_its_ranges():
    shapes = sweep.random_workloads(1, 500)
    assert shapes[:20] == sweep.random_workloads(1, 10) != sweep.random_workloads(2, 10)
    assert {len(work.sizes) - 1 for work in shapes} == set(range(1, 7))
    widths = [width for work in shapes for width in work.sizes[1:-1]]
    assert min(widths) == 4
    assert 1900 < max(widths) <= 2048
    assert all(1 <= work.batch <= 4096 and work.rows % work.batch == 0 for work in shapes)
