"""The compiled module. It is installed as `_mlpfast`, a name that a source checkout cannot shadow."""

try:
    from _mlpfast._core import *  # noqa: F403
    from _mlpfast._core import __file__ as MODULE_PATH  # noqa: F401, N812
except ModuleNotFoundError as error:
    if error.name not in ("_mlpfast", "_mlpfast._core"):
        raise
    raise ImportError("mlpfast's engine is not built yet: run `pip install .` in the checkout") from error
