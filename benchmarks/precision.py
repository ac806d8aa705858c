"""What lower precision changes in predictions and in training: `python -m benchmarks.precision`."""

from collections.abc import Iterator

import numpy as np

from mlpfast import MLP, datasets, info
from mlpfast._bench import Array
from mlpfast._text import format_table

IMAGES = {"MNIST": datasets.load_mnist, "Fashion-MNIST": datasets.load_fashion_mnist}
SIZES, SEEDS = [784, 256, 128, 10], range(5)


def trained() -> Iterator[tuple[str, list[MLP], Array]]:
    """A network for each seed, with rows that they have not seen."""
    for name, load in IMAGES.items():
        (X, y), (X_test, _) = load()
        yield name, [MLP(SIZES, seed=seed).fit(X, y, progress=False) for seed in SEEDS], X_test
    X = np.random.default_rng(0).random((30_000, 40))
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]
    nets = [MLP([40, 128, 128, 1], output="identity", seed=seed) for seed in SEEDS]
    yield (
        "Friedman's first problem",
        [net.fit(X[:20_000], y[:20_000], progress=False) for net in nets],
        X[20_000:],
    )


def change(net: MLP, precision: str, X: Array) -> float:
    exact, given = net.predict(X), net.quantize(precision).predict(X)
    if net.output == "softmax":
        return float(np.mean(given != exact))
    return float(np.sqrt(np.mean((given - exact) ** 2) / exact.var()))


def mean_and_largest(percentages: list[float]) -> str:
    return f"{np.mean(percentages):.2f} % ({max(percentages):.2f})"


def training_table() -> str:
    lines = [["Data", "float32", "bfloat16"]]
    for name, load in IMAGES.items():
        train, test = load()
        lines.append([name])
        for precision in lines[0][1:]:
            fits = (
                MLP(SIZES, seed=s).fit(*train, batch_size=256, precision=precision, progress=False)
                for s in SEEDS
            )
            lines[-1].append(f"{100 * np.mean([net.score(*test) for net in fits]):.2f} %")
    return format_table(lines, text_columns=1, markdown=True)


def main() -> None:
    lines = [["Data", "Network", "Measure", "bfloat16", "Inputs times 10", "int8", "Inputs times 10"]]
    for name, nets, X in trained():
        measure = "labels changed" if nets[0].output == "softmax" else "error over spread"
        cells = [
            mean_and_largest([100 * change(net, each, stretch * X) for net in nets])
            for each in ("bfloat16", "int8")
            for stretch in (1.0, 10.0)
        ]
        lines.append([name, "-".join(map(str, nets[0].sizes)), measure, *cells])
    print(f"Dot products: {', '.join(info()['dot_products']) or 'none'}")
    print(f"The mean change of {len(SEEDS)} seeds, and the largest\n")
    print(format_table(lines, text_columns=3, markdown=True))
    if "bfloat16" in info()["dot_products"]:
        print(f"\nTest accuracy after training, the mean of {len(SEEDS)} seeds\n\n{training_table()}")


if __name__ == "__main__":
    main()
