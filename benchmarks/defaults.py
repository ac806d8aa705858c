"""The test error of a bare `fit`, over PyTorch's with its own start and default Adam for the same steps.

python -m benchmarks.defaults tuning      # the problems that the defaults were chosen on
python -m benchmarks.defaults held-out    # never choose anything by these

mlpfast gets the data as it is. PyTorch gets z-scores of tables, functions and their targets. The error is the
error rate or the RMSE, averaged over the seeds.
"""

import argparse
from itertools import pairwise
from statistics import geometric_mean

import numpy as np
import torch
from torch import nn

import mlpfast
from benchmarks.default_problems import HELD_OUT, TUNING, Problem, Split
from mlpfast._bench import Array
from mlpfast._text import format_table

BATCH = 64
TORCH_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "gelu": nn.GELU, "silu": nn.SiLU}


def error(predicted: Array, true: Array) -> float:
    if true.dtype.kind == "i":
        return float(np.mean(predicted != true))
    return float(np.sqrt(np.mean((predicted.reshape(true.shape) - true) ** 2)))


def torch_error(problem: Problem, split: Split, sizes: list[int], epochs: int, seed: int) -> float:
    X, y, X_test, y_test = split
    classifies, standardizes = y.dtype.kind == "i", problem.kind in ("function", "table")
    if standardizes:
        X, X_test = ((part - X.mean(0)) / np.where(X.std(0) > 0, X.std(0), 1) for part in (X, X_test))
    mean, deviation = (y.mean(0), y.std(0)) if standardizes and not classifies else (0, 1)
    inputs = torch.tensor(X, dtype=torch.float32)
    targets = torch.tensor(y if classifies else np.float32((y - mean) / deviation).reshape(len(y), -1))
    torch.manual_seed(seed)
    pairs = [(nn.Linear(*shape), TORCH_ACTIVATIONS[problem.activation]()) for shape in pairwise(sizes)]
    net = nn.Sequential(*(layer for pair in pairs for layer in pair))[:-1]
    optimizer = torch.optim.Adam(net.parameters(), fused=True)
    loss = nn.CrossEntropyLoss() if classifies else nn.MSELoss()
    for _ in range(epochs):
        for rows in torch.randperm(len(inputs)).split(BATCH):
            optimizer.zero_grad()
            loss(net(inputs[rows]), targets[rows]).backward()
            optimizer.step()
    z = net(torch.tensor(X_test, dtype=torch.float32)).detach().numpy()
    return error(z.argmax(1) if classifies else z * deviation + mean, y_test)


def errors(problem: Problem, seeds: int) -> tuple[float, float]:
    X, y, X_test, y_test = split = problem.load()
    classifies = y.dtype.kind == "i"
    sizes = [X.shape[1], *problem.hidden, int(max(y.max(), y_test.max())) + 1 if classifies else y[0].size]
    output, results = "softmax" if classifies else "identity", []
    for seed in range(seeds):
        net = mlpfast.MLP(sizes, activation=problem.activation, output=output, seed=seed, threads=1)
        epochs = len(net.fit(X, y, progress=False).history["loss"])
        results.append((error(net.predict(X_test), y_test), torch_error(problem, split, sizes, epochs, seed)))
    ours, theirs = np.mean(results, axis=0)
    return ours, theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("problems", choices=("tuning", "held-out"))
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    rows, ratios = [("Problem", "Hidden layers", "mlpfast", "PyTorch", "Ratio")], {}
    for problem in TUNING if args.problems == "tuning" else HELD_OUT:
        ours, theirs = errors(problem, args.seeds)
        for kind in (problem.kind, "all"):
            ratios.setdefault(kind, []).append(ours / theirs)
        hidden = "-".join(map(str, problem.hidden))
        rows.append((problem.name, hidden, f"{ours:.4g}", f"{theirs:.4g}", f"{ours / theirs:.2f}"))
    summary = [
        (kind, len(each), f"{geometric_mean(each):.2f}", f"{max(each):.2f}") for kind, each in ratios.items()
    ]
    print(format_table(rows, text_columns=2, markdown=True), end="\n\n")
    print(format_table([("Kind", "Problems", "Geometric mean", "Worst"), *summary], markdown=True))


if __name__ == "__main__":
    main()
