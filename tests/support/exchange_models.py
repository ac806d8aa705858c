"""Adds this system's models and predictions to a folder, and checks those that other systems left there.

python tests/support/exchange_models.py FOLDER NAME
"""

import sys
from pathlib import Path

import numpy as np

from mlpfast import MLP
from mlpfast.layers import Dense, LayerNorm, Residual

# Over the spread of the logits. A last bit may move an input to the next narrow value.
TOLERANCES = {"float32": 1e-5, "bfloat16": 1e-2, "int8": 2e-3}

folder, name = Path(sys.argv[1]), sys.argv[2]
folder.mkdir(exist_ok=True)
X = np.random.RandomState(0).normal(5, 20, (256, 70))
# The block is wide enough for int8 products on any CPU.
layers = [Dense(128), "relu", Residual(LayerNorm(), Dense(128), "gelu", Dense(128)), Dense(3)]
net = MLP.from_layers(70, layers, seed=0).fit(X, np.array(["ä", "b", "c"])[X[:, :3].argmax(1)], epochs=3)
for model in (net, net.quantize("bfloat16"), net.quantize("int8")):
    model.save(folder / f"{name}-{model.precision}.safetensors")
    np.save(folder / f"{name}-{model.precision}.npy", model.logits(X))
for path in sorted(folder.glob("*.safetensors")):
    model, expected = MLP.load(path), np.load(path.with_suffix(".npy"))
    error = np.sqrt(np.mean((model.logits(X) - expected) ** 2)) / expected.std()
    print(f"{path.stem} on {name}: {error:.1e}")
    assert error <= TOLERANCES[model.precision]
    assert list(model.classes) == ["b", "c", "ä"]
