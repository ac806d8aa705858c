"""Training and prediction round exactly as they did when tests/data/reference_bits.json was written."""

import json
import platform

import pytest
from reference_bits import CASES, PATH, THREADS, digest

import mlpfast


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the digests are those of the x86-64 kernels")
@pytest.mark.parametrize("isa", mlpfast.info()["isas"])
@pytest.mark.parametrize("name", CASES)
def test_no_bit_has_changed(name, isa):
    assert [digest(name, isa, threads) for threads in THREADS] == json.loads(PATH.read_text())[isa][name]
