"""Call a surrogate from a compiled loop, with no Python in between. Needs Numba.

The network learns a pendulum's acceleration, and then drives 20,000 steps of its swing.
"""

from typing import Any

import numba
import numpy as np

import mlpfast

STEP = 5e-4  # seconds


def acceleration(angle: Any, speed: Any) -> Any:
    return -9.8 * np.sin(angle) - 0.1 * speed * np.abs(speed)


@numba.njit
def swing(surrogate: Any, steps: int) -> float:
    state, out = np.array([2.0, 0.0]), np.empty(1)
    for _ in range(steps):
        if surrogate(state.ctypes, 1, out.ctypes) != 0:
            raise ValueError("the surrogate refused the state")
        state[1] += STEP * out[0]
        state[0] += STEP * state[1]
    return float(state[0])


def main() -> None:
    states = np.random.default_rng(0).uniform([-2.5, -6], [2.5, 6], (20_000, 2))
    net = mlpfast.MLP([2, 32, 32, 1], activation="silu", output="identity", seed=0)
    net.fit(states, acceleration(*states.T), epochs=40)
    angle, speed = 2.0, 0.0
    for _ in range(20_000):
        speed += STEP * acceleration(angle, speed)
        angle += STEP * speed
    print(f"Angle after 10 s, by the surrogate: {swing(net.as_ctypes(), 20_000):.3f}")
    print(f"Angle after 10 s, by the formula: {angle:.3f}")


if __name__ == "__main__":
    main()
