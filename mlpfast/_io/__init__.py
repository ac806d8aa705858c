"""The file format, pickles, and other libraries. A library's own module here loads it when imported."""

from . import pickles
from .entries import Entries, validating
from .exports import ops_with_arrays, plain_classes
from .model_file import FORMAT_VERSION, FilePath, load_model_file, require_known_version, write_model_file
from .state import from_state, pack_labels, read_train_state, to_state, train_state_entries, unpack_labels
