"""Problems on which the starting weights and the default recipe were chosen, and others to judge them by.

The tables need the `tables` extra, and the images `MLPFAST_DATA` or a download.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from sklearn import datasets

import mlpfast
from benchmarks import tabular_tables
from mlpfast._bench import Array

Split = tuple[Array, Array, Array, Array]  # X, y, X_test, y_test; a y of integers holds classes
TEST_ROWS = 4000


@dataclass(frozen=True)
class Problem:
    kind: str
    name: str
    hidden: tuple[int, ...]
    load: Callable[[], Split]
    activation: str = "relu"


def borehole(u: Array) -> Array:
    low = np.array([0.05, 100, 63070, 990, 63.1, 700, 1120, 9855])
    high = np.array([0.15, 50000, 115600, 1110, 116, 820, 1680, 12045])
    rw, r, tu, hu, tl, hl, length, kw = (low + (high - low) * u).T
    return (
        2
        * np.pi
        * tu
        * (hu - hl)
        / (np.log(r / rw) + 2 * length * tu / (rw**2 * kw) + np.log(r / rw) * tu / tl)
    )


def ishigami(u: Array) -> Array:
    a, b, c = (np.pi * (2 * u - 1)).T
    return np.sin(a) + 7 * np.sin(b) ** 2 + 0.1 * c**4 * np.sin(a)


def robot_arm(u: Array) -> Array:
    angles, lengths = np.cumsum(np.pi * u[:, :3], axis=1), u[:, 3:]
    return np.column_stack([(lengths * np.cos(angles)).sum(1), (lengths * np.sin(angles)).sum(1)])


def oscillator(u: Array) -> Array:
    times = np.linspace(0, 4, 20)
    return np.exp(-u[:, :1] * times) * np.cos((1 + 3 * u[:, 1:2]) * times + 3 * u[:, 2:])


def branin(u: Array) -> Array:
    a, b = (15 * u - [5, 0]).T
    return (b - 5.1 * (a / 2 / np.pi) ** 2 + 5 * a / np.pi - 6) ** 2 + (10 - 1.25 / np.pi) * np.cos(a) + 10


def piston(u: Array) -> Array:
    low = np.array([30, 0.005, 0.002, 1000, 90_000, 290, 340])
    high = np.array([60, 0.02, 0.01, 5000, 110_000, 296, 360])
    mass, area, start, spring, pressure, outside, inside = (low + (high - low) * u).T
    force = pressure * area + 19.62 * mass - spring * start / area
    gas = pressure * start * outside / inside
    volume = area / (2 * spring) * (np.sqrt(force**2 + 4 * spring * gas) - force)
    return 2 * np.pi * np.sqrt(mass / (spring + area**2 * gas / volume**2))


def wing_weight(u: Array) -> Array:
    low = np.array([150, 220, 6, -10, 16, 0.5, 0.08, 2.5, 1700, 0.025])
    high = np.array([200, 300, 10, 10, 45, 1, 0.18, 6, 2500, 0.08])
    area, fuel, aspect, sweep, pressure, taper, chord, load, gross, paint = (low + (high - low) * u).T
    cosine = np.cos(np.radians(sweep))
    shape = area**0.758 * (aspect / cosine**2) ** 0.6 * taper**0.04 * (100 * chord / cosine) ** -0.3
    return 0.036 * shape * fuel**0.0035 * pressure**0.006 * (load * gross) ** 0.49 + area * paint


def franke(u: Array) -> Array:
    a, b = 9 * u.T
    return (
        0.75 * np.exp(-((a - 2) ** 2 + (b - 2) ** 2) / 4)
        + 0.75 * np.exp(-((a + 1) ** 2) / 49 - (b + 1) / 10)
        + 0.5 * np.exp(-((a - 7) ** 2 + (b - 3) ** 2) / 4)
        - 0.2 * np.exp(-((a - 4) ** 2) - (b - 7) ** 2)
    )


def ackley(u: Array) -> Array:
    x = 2 * u - 1
    return -20 * np.exp(-0.2 * np.sqrt((x**2).mean(1))) - np.exp(np.cos(2 * np.pi * x).mean(1))


def projectile(u: Array) -> Array:
    speed, angle, height = 5 + 45 * u[:, 0], 1.5 * u[:, 1], 30 * u[:, 2]
    rise = speed * np.sin(angle)
    time = (rise + np.sqrt(rise**2 + 19.62 * height)) / 9.81
    return np.column_stack([speed * np.cos(angle) * time, height + rise**2 / 19.62])


def spectrum(u: Array) -> Array:
    places = np.linspace(0, 1, 30)
    return (0.5 + u[:, :1]) / (1 + ((places - u[:, 1:2]) / (0.05 + 0.2 * u[:, 2:3])) ** 2) + u[:, 3:] * places


# Each function's number of inputs, which are uniform in [0, 1].
FUNCTIONS: dict[str, tuple[int, Callable[[Array], Array]]] = {
    "friedman": (
        10,
        lambda u: 10 * np.sin(np.pi * u[:, 0] * u[:, 1]) + 20 * (u[:, 2] - 0.5) ** 2 + u[:, 3:5] @ [10, 5],
    ),
    "borehole": (8, borehole),
    "wave": (1, lambda u: np.sin(12 * u[:, 0]) * u[:, 0]),
    "peak": (5, lambda u: np.exp(-4 * ((u - 0.4) ** 2).sum(1))),
    "robot-arm": (6, robot_arm),
    "ishigami": (3, ishigami),
    "impedance": (
        4,
        lambda u: np.hypot(u[:, 0], (1 + 6 * u[:, 1]) * u[:, 2] - 1 / ((1 + 6 * u[:, 1]) * (0.2 + u[:, 3]))),
    ),
    "rosenbrock": (4, lambda u: (100 * (4 * u[:, 1:] - 2 - (4 * u[:, :-1] - 2) ** 2) ** 2).sum(1)),
    "ripple": (2, lambda u: np.cos(9 * np.hypot(*(u - 0.3).T))),
    "oscillator": (3, oscillator),
    "softmax-energy": (20, lambda u: np.log(np.exp(4 * u).sum(1))),
    "branin": (2, branin),
    "piston": (7, piston),
    "wing-weight": (10, wing_weight),
    "franke": (2, franke),
    "ackley": (3, ackley),
    "projectile": (3, projectile),
    "spectrum": (4, spectrum),
}
TABLES = {
    **tabular_tables.TABLES,
    **{name: partial(tabular_tables.keel, name) for name in ("ionosphere", "vowel", "texture", "ring")},
    "lending-club": partial(tabular_tables.r_data, "modeldata", "lending_club", "Class"),
    "real-estate": partial(tabular_tables.common, "real_estate_valuation"),
    "car-prices": partial(tabular_tables.r_data, "modeldata", "car_prices", "Price"),
    "treasury": partial(tabular_tables.common, "treasury"),
    "check-times": partial(tabular_tables.r_data, "modeldata", "check_times", "check_time", drop=["package"]),
    "deliveries": partial(tabular_tables.r_data, "modeldata", "deliveries", "time_to_delivery"),
}


def _function(name: str, rows: int, noise: float) -> Split:
    inputs, function = FUNCTIONS[name]
    random = np.random.default_rng(0)
    X = random.random((rows + TEST_ROWS, inputs))
    y = function(X)
    noisy = y[:rows] + noise * y.std(0) * random.standard_normal(y[:rows].shape)
    return X[:rows], noisy, X[rows:], y[rows:]


def _split(X: Array, y: Array, most_rows: int | None) -> Split:
    order = np.random.default_rng(0).permutation(len(X))
    train, test = np.split(order, [min(most_rows or len(X), len(X) * 7 // 10)])
    return X[train], y[train], X[test], y[test]


def _table(name: str, rows: int | None) -> Split:
    frame, y = TABLES[name]()
    frame = pd.get_dummies(frame.select_dtypes(exclude="datetime")).astype(float)
    targets = y.to_numpy(float) if pd.api.types.is_numeric_dtype(y) else pd.factorize(y)[0]
    return _split(frame.fillna(frame.median()).to_numpy(), targets, rows)


def _images(name: str, rows: int | None, reconstruct: bool) -> Split:
    if name == "digits":
        X, y = datasets.load_digits(return_X_y=True)
        X, y, X_test, y_test = _split(X / 16, y, rows)
    else:
        (X, y), (X_test, y_test) = getattr(mlpfast.datasets, f"load_{name}")()
    return (X[:rows], X[:rows], X_test, X_test) if reconstruct else (X[:rows], y[:rows], X_test, y_test)


def function(name: str, rows: int, hidden: list[int], noise: float = 0, activation: str = "relu") -> Problem:
    title = f"{name}, {rows:,} rows" + ", noisy" * bool(noise)
    return Problem("function", title, tuple(hidden), partial(_function, name, rows, noise), activation)


def table(name: str, hidden: list[int], rows: int | None = None, activation: str = "relu") -> Problem:
    title = f"{name}, {rows:,} rows" if rows else name
    return Problem("table", title, tuple(hidden), partial(_table, name, rows), activation)


def images(name: str, rows: int, hidden: list[int], reconstruct: bool = False) -> Problem:
    load = partial(_images, name, rows, reconstruct)
    return Problem("autoencoder" if reconstruct else "images", f"{name}, {rows:,} rows", tuple(hidden), load)


TUNING = [
    function("friedman", 5000, [128] * 3),
    function("friedman", 300, [64]),
    function("friedman", 200_000, [64] * 2),
    function("friedman", 2000, [64] * 2, noise=0.3),
    function("borehole", 1000, [32] * 2, activation="tanh"),
    function("borehole", 10_000, [512] * 2),
    function("wave", 200, [32] * 3),
    function("wave", 2000, [100]),
    function("peak", 20_000, [64] * 10),
    function("peak", 3000, [1024]),
    function("robot-arm", 10_000, [128] * 4, activation="gelu"),
    function("robot-arm", 5000, [16] * 6),
    table("pima", [64] * 2),
    table("vehicle", [100]),
    table("german", [128] * 3),
    table("segment", [32] * 5),
    table("splice", [64]),
    table("credit", [128] * 2),
    table("spambase", [256] * 2),
    table("phoneme", [64] * 10),
    table("penbased", [64] * 2, activation="tanh"),
    table("magic", [128] * 2),
    table("magic", [64], rows=200),
    table("auto-mpg", [64] * 2),
    table("concrete", [128] * 2),
    table("airfoil", [64] * 3),
    table("ames", [128]),
    table("wage", [64] * 2),
    table("white-wine", [256] * 3),
    table("puma32h", [64] * 2, activation="silu"),
    table("power-plant", [16]),
    table("diamonds", [128] * 2),
    images("mnist", 60_000, [128]),
    images("mnist", 1000, [256, 128]),
    images("mnist", 10_000, [64] * 8),
    images("mnist", 5000, [1024] * 2),
    images("mnist", 10_000, [128, 16, 128], reconstruct=True),
    function("ishigami", 200, [64] * 2),
    function("ishigami", 8000, [128] * 2),
    function("ishigami", 3000, [128] * 2, noise=0.2),
    function("impedance", 1000, [100]),
    function("impedance", 200_000, [32] * 4),
    function("rosenbrock", 20_000, [96] * 10),
    function("rosenbrock", 4000, [768] * 2),
    function("ripple", 500, [48] * 3, activation="tanh"),
    function("ripple", 50_000, [256]),
    function("oscillator", 5000, [128] * 3, activation="silu"),
    function("softmax-energy", 30_000, [200, 100]),
    table("wdbc", [64]),
    table("attrition", [64] * 2),
    table("contraceptive", [100]),
    table("hpc", [128] * 3),
    table("satimage", [256] * 2),
    table("letter", [128] * 6),
    table("fish-toxicity", [32] * 2),
    table("sacramento", [100]),
    table("izmir-weather", [64] * 3, activation="gelu"),
    table("compactiv", [128] * 2),
    table("hotel-rates", [256, 64]),
    table("cps1988", [64] * 2),
    images("fashion_mnist", 60_000, [256, 128]),
    images("fashion_mnist", 2000, [512]),
    images("digits", 1200, [64] * 10),
    images("fashion_mnist", 20_000, [256, 32, 256], reconstruct=True),
    images("digits", 1200, [64, 8, 64], reconstruct=True),
]
# Once a result of one of these has guided a choice, move them all to TUNING and write others.
HELD_OUT = [
    function("branin", 200, [48] * 2),
    function("piston", 2500, [200]),
    function("piston", 4000, [96] * 2, noise=0.1),
    function("wing-weight", 1500, [64] * 3, activation="tanh"),
    function("franke", 200_000, [48] * 3),
    function("ackley", 15_000, [80] * 9),
    function("projectile", 6000, [640] * 2),
    function("spectrum", 8000, [96] * 4, activation="gelu"),
    table("ionosphere", [48]),
    table("vowel", [96] * 3),
    table("texture", [48] * 7),
    table("ring", [200, 50]),
    table("lending-club", [100]),
    table("real-estate", [48] * 2),
    table("car-prices", [150]),
    table("treasury", [96] * 2, activation="silu"),
    table("check-times", [128, 64]),
    table("deliveries", [96] * 3),
    images("fashion_mnist", 30_000, [100] * 5),
    images("mnist", 3000, [300, 100]),
    images("fashion_mnist", 5000, [200, 12, 200], reconstruct=True),
]
