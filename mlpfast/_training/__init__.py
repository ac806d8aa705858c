"""Training. `trainer.py` has the one epoch loop, and `fit.py` what `MLP.fit` adds to it."""

from .failures import DivergenceError
from .fit import FitConfig, fit, shows_progress
from .gradients import Gradients
from .objective import FullBatch, Objective, evaluate
from .tape import Tape, apply
from .trainer import BestEpoch, Hooks, Trainer
