# The part of core.pyx that describes the user's data to the engine.

cdef int describe_values(mlp_input_matrix *matrix, cnp.ndarray values) except -1:
    cdef int number = cnp.PyArray_TYPE(values)
    matrix.data = cnp.PyArray_BYTES(values)
    matrix.item = cnp.PyArray_ITEMSIZE(values)
    matrix.swapped = not cnp.PyArray_ISNOTSWAPPED(values)
    if number == cnp.NPY_FLOAT32 or number == cnp.NPY_FLOAT64:
        matrix.type = MLP_F32 if number == cnp.NPY_FLOAT32 else MLP_F64
    else:
        matrix.type = TYPES[values.dtype.str[1:]]
    return 0


cdef int describe_plain_array(mlp_input_matrix *matrix, given) except -1:
    """Returns the dimensions of an ndarray of the commonest kinds, or else 0. A flat one is one row."""
    if not cnp.PyArray_CheckExact(given):
        return 0
    cdef cnp.ndarray values = <cnp.ndarray>given
    cdef int dimensions = values.ndim, number = cnp.PyArray_TYPE(values)
    if number != cnp.NPY_FLOAT32 and number != cnp.NPY_FLOAT64 and number != cnp.NPY_UINT8:
        return 0
    if not 1 <= dimensions <= 2 or values.shape[dimensions - 1] > INT_MAX:
        return 0
    memset(matrix, 0, sizeof(mlp_input_matrix))
    describe_values(matrix, values)
    matrix.rows, matrix.columns = values.shape[0] if dimensions == 2 else 1, values.shape[dimensions - 1]
    matrix.column_stride = values.strides[dimensions - 1]
    matrix.row_stride = values.strides[0] if matrix.rows > 1 else matrix.columns * <ptrdiff_t>matrix.item
    return dimensions


def is_plainly_finite(cnp.ndarray values not None, double largest):
    """False also for any but a contiguous array of floats."""
    cdef int number = cnp.PyArray_TYPE(values)
    if not cnp.PyArray_ISCARRAY_RO(values) or (number != cnp.NPY_FLOAT32 and number != cnp.NPY_FLOAT64):
        return False
    cdef void *data = cnp.PyArray_DATA(values)
    cdef cnp.npy_intp i
    for i in range(cnp.PyArray_SIZE(values)):
        if not fabs((<float *>data)[i] if number == cnp.NPY_FLOAT32 else (<double *>data)[i]) <= largest:
            return False
    return True


def is_plain_batch(given, int columns):
    cdef mlp_input_matrix matrix
    return describe_plain_array(&matrix, given) == 2 and matrix.columns == columns


cdef class InputMatrix:
    """Rows of numbers, read where they lie."""

    cdef mlp_input_matrix c
    cdef object owners

    @staticmethod
    def dense(cnp.ndarray values, int columns, column_offsets=None):
        cdef InputMatrix self = InputMatrix.__new__(InputMatrix)
        self.owners = values, column_offsets
        describe_values(&self.c, values)
        self.c.rows, self.c.columns = values.shape[0], columns
        self.c.row_stride, self.c.column_stride = values.strides[0], values.strides[1]
        self.c.column_offsets = <int64_t *>address(column_offsets, cnp.NPY_INT64)
        return self

    @staticmethod
    def csr(cnp.ndarray values, cnp.ndarray indices, cnp.ndarray starts, int columns):
        cdef InputMatrix self = InputMatrix.__new__(InputMatrix)
        self.owners = values, indices, starts
        describe_values(&self.c, values)
        self.c.rows, self.c.columns = starts.shape[0] - 1, columns
        self.c.wide_indices = starts.itemsize == 8
        self.c.row_starts = address(starts, cnp.NPY_INT64 if self.c.wide_indices else cnp.NPY_INT32)
        self.c.column_indices = address(indices, cnp.NPY_INT64 if self.c.wide_indices else cnp.NPY_INT32)
        return self


cdef class Dataset:
    """Inputs, targets (a matrix, or int32 labels) and row weights, with the loss that compares them."""

    cdef mlp_dataset c
    cdef object owners, parameters

    def __init__(self, InputMatrix x not None, targets, row_weights, str loss, parameters, objective):
        self.owners, self.parameters = (x, targets, row_weights), parameters
        self.c.x, self.c.row_weights = x.c, <double *>address(row_weights, cnp.NPY_FLOAT64)
        self.c.loss_scale, self.c.gradient_scale = objective.loss_scale, objective.gradient_scale
        self.c.divide_by_batch_weight = objective.divide_by_batch_weight
        cdef mlp_objective *o = &self.c.objective
        o.loss, o.smoothing, o.cap = LOSSES[loss], objective.smoothing, objective.cap
        o.parameters = <double *>address(parameters, cnp.NPY_FLOAT64)
        if isinstance(targets, InputMatrix):
            o.targets = (<InputMatrix>targets).c
        else:
            o.labels = <int32_t *>address(targets, cnp.NPY_INT32)
