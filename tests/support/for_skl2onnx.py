"""skl2onnx 1.20 imports two classes that scikit-learn 1.10 has dropped. The tests convert neither."""

from sklearn import linear_model

for name in ("PassiveAggressiveClassifier", "PassiveAggressiveRegressor"):
    vars(linear_model).setdefault(name, type(name, (), {}))
