"""What lower precision changes in predictions and in training: `python -m benchmarks.precision`."""

from collections.abc import Iterator

import numpy as np

from mlpfast import MLP, datasets, info
from mlpfast._bench import Array
from mlpfast._text import format_table

IMAGES = {"MNIST": datasets.load_mnist, "Fashion-MNIST": datasets.load_fashion_mnist}
SIZES, SEEDS = [784, 256, 128, 10], range(5)


def trained() -> Iterator[tuple[str, MLP, Array]]:
    """Each network with rows that it has not seen."""
    for name, load in IMAGES.items():
        (X, y), (X_test, _) = load()
        yield name, MLP(SIZES, seed=0).fit(X, y, progress=False), X_test
    X = np.random.default_rng(0).random((30_000, 40))
    y = 10 * np.sin(np.pi * X[:, 0] * X[:, 1]) + 20 * (X[:, 2] - 0.5) ** 2 + 10 * X[:, 3] + 5 * X[:, 4]
    net = MLP([40, 128, 128, 1], output="identity", seed=0)
    yield "Friedman's first problem", net.fit(X[:20_000], y[:20_000], progress=False), X[20_000:]


def change(net: MLP, small: MLP, X: Array) -> str:
    exact, given = net.predict(X), small.predict(X)
    share = (
        np.mean(given != exact)
        if net.output == "softmax"
        else np.sqrt(np.mean((given - exact) ** 2) / exact.var())
    )
    return f"{100 * share:.2f} %"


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
    for name, net, X in trained():
        measure = "labels changed" if net.output == "softmax" else "error over spread"
        cells = [
            change(net, net.quantize(each), stretch * X)
            for each in ("bfloat16", "int8")
            for stretch in (1.0, 10.0)
        ]
        lines.append([name, "-".join(map(str, net.sizes)), measure, *cells])
    print(f"Dot products: {', '.join(info()['dot_products']) or 'none'}\n")
    print(format_table(lines, text_columns=3, markdown=True))
    if "bfloat16" in info()["dot_products"]:
        print(f"\nTest accuracy after training, the mean of {len(SEEDS)} seeds\n\n{training_table()}")


if __name__ == "__main__":
    main()
