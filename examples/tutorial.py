"""From one neuron to a network: the code of docs/tutorial.md. It writes pictures into the current folder."""

import matplotlib.pyplot as plt
import numpy as np
from PIL import Image, ImageDraw

import mlpfast
from mlpfast import plot

(X, y), (X_test, y_test) = mlpfast.datasets.load_mnist()
seven = X_test[0]
print(f"pixel 230 of the first test image: {seven[230]:.6f}")
print(f"blank pixels in the training set: {100 * (X == 0).mean():.2f} %")

# A neuron set by hand

template = np.zeros((28, 28))
template[7:10, 6:22] = 0.05  # for: a bar near the top
template[12:20, 4:12] = -0.05  # against: ink on the left, below the bar
template[17:24, 17:24] = -0.05  # against: ink at the lower right
neuron = mlpfast.MLP.from_weights([template.reshape(1, 784)], [[-0.6]], output="sigmoid")

parts = neuron.explain(seven)
print(parts)
plot.explanation(parts).savefig("neuron.png")

fires = neuron.predict(X_test) == 1
print(
    f"it fires on {fires[y_test == 7].mean():.0%} of sevens and {fires[y_test != 7].mean():.0%} of the rest"
)

neuron.biases[0][0] = -1.5
print(f"with a lower bias the score is {neuron.explain(seven).score:+.4f}")

# Ten neurons that learn

linear = mlpfast.MLP([784, 10], seed=0)
linear.fit(X, y, epochs=30, batch_size=64, optimizer=mlpfast.SGD(lr=0.5))

smooth = mlpfast.MLP([784, 10], seed=0)
smooth.fit(X, y, epochs=5, optimizer=mlpfast.SGD(lr=0.05, weight_decay=0.01))
print(f"linear {linear.score(X_test, y_test):.4f}, with weight decay {smooth.score(X_test, y_test):.4f}")
plot.templates(linear).savefig("linear-templates.png")
plot.templates(smooth).savefig("smooth-templates.png")

# A hidden layer

net = mlpfast.MLP([784, 128, 10], seed=0)
net.fit(X, y, epochs=30, batch_size=64, optimizer=mlpfast.SGD(lr=0.5))
print(net.summary())
plot.templates(net).savefig("templates.png")

print(net.explain(seven, layer=1, unit=7))
plot.mistakes(net, X_test, y_test).savefig("mistakes.png")

# Four networks side by side

networks = [linear, net]
for sizes in [784, 16, 16, 10], [784, 32, 32, 32, 10]:
    deep = mlpfast.MLP(sizes, seed=0)
    networks.append(deep.fit(X, y, epochs=30, batch_size=64, optimizer=mlpfast.SGD(lr=0.1)))

names = ["-".join(map(str, each.sizes)) for each in networks]
for name, each in zip(names, networks, strict=True):
    share = 100 * each.weights[0].size / each.n_parameters
    print(f"{name:<16} {each.n_parameters:>7,}  {share:.1f} %  {each.score(X_test, y_test):.4f}")

# The same digit, moved sideways

images = X_test.reshape(-1, 28, 28)
shifted = [np.pad(images, ((0, 0), (0, 0), (columns, 0)))[:, :, :28] for columns in range(6)]

fig, ax = plt.subplots(figsize=(6, 3.6), layout="constrained")
for name, each in zip(names, networks, strict=True):
    accuracies = [each.score(moved, y_test) for moved in shifted]
    print(f"{name:<16}", *(f"{accuracy:.3f}" for accuracy in accuracies))
    ax.plot(accuracies, marker="o", label=name)
ax.axhline(0.1, color="grey", linestyle=":", label="guessing")
ax.set(xlabel="columns moved to the right", ylabel="test accuracy", ylim=(0, 1.02))
ax.legend(frameon=False)
fig.savefig("shift.png")

# A digit of your own

net.save("digits.safetensors")
sheet = Image.new("RGB", (800, 600), "ivory")
ImageDraw.Draw(sheet).line([(480, 120), (680, 110), (610, 260), (560, 420)], fill="navy", width=6)
sheet.save("digit.png")
