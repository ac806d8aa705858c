"""The reader that all importers share. Each translates its source into `Flow`s, and `Network` builds them."""

from . import formulas
from .flow import Flow, Step, importing
from .network import Network, kept
