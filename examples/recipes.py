"""Train the recipes for MNIST and Fashion-MNIST: `python examples/recipes.py [mnist] [fashion-mnist]`.

Each was chosen by accuracy on the last 10,000 training images after training on the other 50,000, which
`--validate` repeats. The test images played no part in the choice.
"""

import argparse

import numpy as np

import mlpfast

RECIPES = {
    "mnist": (mlpfast.datasets.load_mnist, mlpfast.Adam(lr=3e-3, weight_decay=0.1)),
    "fashion-mnist": (mlpfast.datasets.load_fashion_mnist, mlpfast.Adam(lr=2e-3, weight_decay=0.05)),
}
VALIDATION_ROWS = 10_000


def train(X: np.ndarray, y: np.ndarray, optimizer: mlpfast.Adam, seed: int) -> mlpfast.MLP:
    net = mlpfast.MLP([784, 512, 256, 10], dropout=0.1, seed=seed)
    return net.fit(
        X,
        y,
        epochs=30,
        batch_size=128,
        optimizer=optimizer,
        schedule=mlpfast.Cosine(warmup=0.05),
        label_smoothing=0.1,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{' or '.join(RECIPES)} (default: both)")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--validate", action="store_true", help="score on the validation split instead")
    args = parser.parse_args()
    if unknown := set(args.names) - set(RECIPES):
        parser.error(f"no recipe for {', '.join(sorted(unknown))}: choose from {', '.join(RECIPES)}")
    for name in args.names or RECIPES:
        load, optimizer = RECIPES[name]
        (X, y), held_out = load()
        if args.validate:
            held_out = X[-VALIDATION_ROWS:], y[-VALIDATION_ROWS:]
            X, y = X[:-VALIDATION_ROWS], y[:-VALIDATION_ROWS]
        for seed in args.seeds:
            accuracy = train(X, y, optimizer, seed).score(*held_out)
            print(f"{name}, seed {seed}: {'validation' if args.validate else 'test'} accuracy {accuracy:.4f}")


if __name__ == "__main__":
    main()
