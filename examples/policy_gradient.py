"""Learn to balance a pole on a cart by REINFORCE, with a loss function of our own."""

import numpy as np

import mlpfast

CARTS, STEPS, DISCOUNT = 64, 200, 0.98


def move(states: np.ndarray, pushes_right: np.ndarray) -> np.ndarray:
    """20 ms of the cart and pole of Barto, Sutton and Anderson (1983)."""
    _, speed, angle, spin = states.T
    push = (np.where(pushes_right, 10, -10) + 0.05 * spin**2 * np.sin(angle)) / 1.1
    turn = (9.8 * np.sin(angle) - np.cos(angle) * push) / (2 / 3 - np.cos(angle) ** 2 / 22)
    return np.asarray(states + 0.02 * np.c_[speed, push - turn * np.cos(angle) / 22, spin, turn])


def play(policy: mlpfast.MLP, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Every state that a standing pole met, and beside it the action and its advantage."""
    states, actions = np.zeros((STEPS + 1, CARTS, 4)), np.zeros((STEPS, CARTS))
    states[0], standing = random.uniform(-0.05, 0.05, (CARTS, 4)), np.ones((STEPS + 1, CARTS), bool)
    for t in range(STEPS):
        actions[t] = random.random(CARTS) < policy.predict_proba(states[t])[:, 1]
        states[t + 1] = move(states[t], actions[t]) * standing[t, :, None]
        standing[t + 1] = standing[t] & (abs(states[t + 1][:, [0, 2]]) < [2.4, 0.21]).all(axis=1)
    returns = standing[1:].astype(float)
    for t in reversed(range(STEPS - 1)):
        returns[t] += DISCOUNT * returns[t + 1]
    advantages, played = returns - returns.mean(axis=1, keepdims=True), standing[:-1]
    return states[:-1][played], np.c_[actions[played], advantages[played] / (advantages[played].std() + 1e-8)]


def policy_loss(z: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The action's negative log-probability times its advantage, and the derivative of that by z."""
    logit, (action, advantage) = z[:, 0], y.T
    chance = (1 + np.tanh(logit / 2)) / 2
    return advantage * (np.logaddexp(0, logit) - action * logit), advantage * (chance - action)


def main() -> None:
    policy = mlpfast.MLP([4, 32, 1], activation="tanh", output="sigmoid", seed=0)
    random, optimizer = np.random.default_rng(0), mlpfast.Adam(0.01, clip_norm=1.0)
    for round_ in range(41):
        states, targets = play(policy, random)
        if round_ % 10 == 0:
            print(f"Round {round_}: the pole stands for {len(states) / CARTS:.0f} of {STEPS} steps")
        policy.partial_fit(states, targets, loss=policy_loss, optimizer=optimizer, batch_size=512)


if __name__ == "__main__":
    main()
