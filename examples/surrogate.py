"""Train a surrogate of a costly function, then minimise it through its Jacobian. Needs SciPy.

The function stands for a simulation: it integrates a damped spring's response to a step. We want the
stiffness and damping that settle the spring best for what they cost.
"""

import numpy as np
from scipy.optimize import minimize

import mlpfast

BOUNDS = np.array([[200.0, 3000.0], [5.0, 120.0]])  # stiffness in N/m, damping in N s/m


def simulate(designs: np.ndarray) -> np.ndarray:
    """The cost of each (stiffness, damping): a 1 kg mass's squared error over a second, plus the parts."""
    stiffness, damping = designs.T
    position, velocity, error = np.ones(len(designs)), np.zeros(len(designs)), np.zeros(len(designs))
    step = 1e-3
    for _ in range(1000):
        velocity -= step * (stiffness * position + damping * velocity)
        position += step * velocity
        error += step * position**2
    return np.asarray(1000 * error + 0.01 * stiffness + 0.1 * damping)


def train_surrogate(designs: np.ndarray, costs: np.ndarray) -> mlpfast.MLP:
    # A smooth activation gives a smooth Jacobian, and float64 keeps rounding out of the line search.
    net = mlpfast.MLP(
        [2, 32, 32, 1], activation="silu", output="identity", standardize=True, dtype="float64", seed=0
    )
    return net.fit(designs, costs, epochs=300, optimizer=mlpfast.Adam(1e-2), schedule=mlpfast.Cosine(0.05))


def best_design(net: mlpfast.MLP) -> np.ndarray:
    # The network undoes its own scaling, so `predict` and `jacobian` are in the designs' units.
    result = minimize(
        net.predict,
        BOUNDS.mean(axis=1),
        jac=lambda design: net.jacobian(design)[0],
        bounds=BOUNDS,
        method="L-BFGS-B",
        tol=1e-12,
    )
    return np.asarray(result.x)


def main() -> None:
    designs = np.random.default_rng(0).uniform(BOUNDS[:, 0], BOUNDS[:, 1], size=(1200, 2))
    costs = simulate(designs)
    net = train_surrogate(designs[:1000], costs[:1000])
    print(f"Held-out R²: {net.score(designs[1000:], costs[1000:]):.4f}")
    design = best_design(net)
    print(f"Best design: stiffness {design[0]:.0f} N/m, damping {design[1]:.1f} N s/m")
    print(f"Predicted cost: {net.predict(design):.3f}")
    print(f"Simulated cost: {simulate(design[None])[0]:.3f}")


if __name__ == "__main__":
    main()
