"""Ctrl-C at every call and return of a fit, where Python would run the signal's handler."""

import contextlib
import inspect
import itertools
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import mlpfast

X = np.random.default_rng(0).uniform(0, 500, (12, 3))
LABELS = np.array(["no", "yes"] * 6)
SWAPPED = np.roll(LABELS, 1)


@contextlib.contextmanager
def ctrl_c_at(moment):
    moments = itertools.count()

    def count(frame, event, returned):
        del returned  # a real signal's traceback would not hold it
        # Python drops what a generator raises while it is being discarded.
        counts = event != "c_call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        if counts and "mlpfast" in frame.f_globals["__name__"] and next(moments) == moment:
            raise KeyboardInterrupt

    sys.setprofile(count)
    try:
        yield
    finally:
        sys.setprofile(None)


def state(net):
    model = net._model
    with model.reading():
        buffers = [buffer.tobytes() for buffer in (model.engine.parameters, *model.train_state.moments)]
    learnt = (
        net.input_scaling,
        next(filter(None, model.engine.scalings.values()), None),
        net.classes,
        model.labels,
    )
    return buffers, model.train_state.optimizer_steps, [fact is None for fact in learnt]


@pytest.mark.parametrize(
    "options",
    [
        {"validation": (X, SWAPPED), "patience": 1, "optimizer": mlpfast.Adam(0.01)},
        {"optimizer": mlpfast.SGD(1e38, 0.9), "sample_weight": np.arange(12.0) ** 9},
    ],
    ids=["going back to the best epoch", "diverging"],
)
def test_ctrl_c_at_any_moment_leaves_a_whole_step_and_no_lock(options):
    def fit(net, callback=None):
        with contextlib.suppress(mlpfast.DivergenceError):
            net.fit(X, LABELS, epochs=3, callback=callback, **options)

    def note(net):
        after_steps[net._model.train_state.steps] = state(net)

    after_steps, undisturbed = {}, mlpfast.MLP([3, 4, 2], activation="identity", seed=0)
    note(undisturbed)
    fit(undisturbed, note)
    with ThreadPoolExecutor(1) as other_thread:
        for moment in itertools.count():
            net = mlpfast.MLP([3, 4, 2], activation="identity", seed=0)
            try:
                with ctrl_c_at(moment):
                    fit(net)
            except KeyboardInterrupt:  # a console keeps the traceback alive, as this block does
                assert other_thread.submit(state, net).result() == after_steps[net._model.train_state.steps]
                assert len(set(map(len, net.history.values()))) == 1
            else:
                break
    assert moment > 100


@pytest.mark.posix
def test_a_signal_handler_within_a_long_step_keeps_denormal_numbers():
    """A timer on the CPU time used cannot fail to ring, however busy the machine is."""
    least, products = [5e-324], []
    net, rows = mlpfast.MLP([8, 1024, 1024, 2], threads=1, seed=0), np.ones((8192, 8), np.float32)
    before = signal.signal(signal.SIGVTALRM, lambda *_: products.append(least[0] * 2))
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.002, 0.002)
    try:
        net.fit(rows, np.arange(len(rows)) % 2, epochs=1, batch_size=len(rows))
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert set(products) == {1e-323}


def test_ctrl_c_ends_a_fit_that_would_take_days(request):
    # A background job starts with this signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: before is None or signal.signal(signal.SIGINT, before))
    net, rows = mlpfast.MLP([8, 256, 256, 2], seed=0), np.ones((8192, 8), np.float32)
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        net.fit(rows, np.arange(len(rows)) % 2, epochs=10**8)
    assert np.isfinite(net.logits(rows[:1])).all()
