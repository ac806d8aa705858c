import json
import shlex

import pytest

from mlpfast.cli import main


@pytest.fixture
def run(capsys):
    def stdout_of(line):
        status = main(shlex.split(line))
        out, err = capsys.readouterr()
        assert status == 0, err
        return json.loads(out) if "--json" in line else out

    return stdout_of


@pytest.fixture
def error(capsys):
    def message_of(line):
        assert main(shlex.split(line)) != 0
        out, err = capsys.readouterr()
        assert not out
        (message,) = err.splitlines()
        return message

    return message_of
