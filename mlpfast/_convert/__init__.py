"""Networks from other libraries and for other runtimes. Each module loads its library when it is imported."""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needs_extra(extra: str, package: str) -> Iterator[None]:
    """Around the import of an optional package."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != extra:
            raise
        raise ModuleNotFoundError(
            f'this needs {package}, which comes with the "{extra}" extra: run `pip install ".[{extra}]"` in '
            "mlpfast's checkout",
            name=error.name,
        ) from error
