"""From any container to one checked dataset: labels, weights, scaling and row order. It changes no model."""

from .dataset import Dataset, Schema, prepare_data
from .frames import Columns, column_names, frame_columns, plain_names
from .inputs import Inputs, dense_matrix, read_inputs, real_array
from .labels import are_indices, check_classes, label_indices, plain_labels
from .row_order import epoch_orders
from .scaling import (
    EVIDENCE,
    EXTREME,
    OUTGROWN,
    Drift,
    Scaling,
    column_peaks,
    far_log_means,
    first_scaling,
    later_scaling,
    outlier_weights,
    row_peaks,
)
from .statistics import Summary
from .targets import Targets, read_targets
from .weights import class_weights, read_sample_weights, row_weights, stream_weights, with_mean_one
