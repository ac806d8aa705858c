# The part of core.pyx that takes a stream's small chunks, where Python would cost more than the steps do.

cdef class Stream:
    """What one `partial_fit` prepared, for later calls that have the same settings and plain arrays.

    It decides nothing. A chunk that is bad or that outgrows a scaling is declined with the network unchanged,
    and goes to the Trainer.
    """

    cdef Network network
    cdef Workspace workspace
    cdef Optimizer optimizer
    cdef mlp_dataset data
    cdef object loss_parameters  # which `data` points to
    cdef tuple settings
    cdef list buffers, copies
    cdef object state
    cdef dict history
    cdef const double[::1] rates  # of the steps to come
    cdef int64_t rates_used, batch, most_rows, n_labels
    cdef bint shuffles
    cdef double input_limit, target_limit  # on scaled values; 0 for none
    cdef uint64_t seed, writes

    def __init__(self, model, tuple settings, Workspace workspace not None, Optimizer optimizer not None,
                 Dataset data not None, rates, int64_t batch, int64_t most_rows, bint shuffles, tuple limits):
        self.network, self.state, self.history = model.engine, model.train_state, model.history
        self.buffers, self.copies = [model.engine.parameters, *self.state.moments], list(model.spare_copies)
        while len(self.copies) < len(self.buffers):
            self.copies.append(self.network.zeros())
        self.seed, self.n_labels, self.writes = model.seed, model.architecture.n_classes, self.network.shared.writes
        self.settings, self.workspace, self.optimizer = settings, workspace, optimizer
        self.data, self.loss_parameters = data.c, data.parameters
        self.rates, self.batch, self.most_rows, self.shuffles = rates, batch, most_rows, shuffles
        self.input_limit, self.target_limit = limits

    cdef bint has_settings(self, tuple settings) except -1:
        cdef Py_ssize_t i
        for i in range(len(settings)):
            ours, given = self.settings[i], settings[i]
            if given is not ours and (type(given) is not type(ours) or given != ours):
                return False
        return True

    cdef bint read_labels(self, mlp_objective *objective, int32_t *labels, y, int64_t rows) except -1:
        if not cnp.PyArray_CheckExact(y):
            return False
        cdef cnp.ndarray given = <cnp.ndarray>y
        cdef int item = cnp.PyArray_ITEMSIZE(given)
        if not (cnp.PyArray_ISSIGNED(given) and item >= 4 and cnp.PyArray_ISCARRAY_RO(given) and given.ndim == 1
                and given.shape[0] == rows):
            return False
        cdef int64_t row, label
        for row in range(rows):
            label = (<int64_t *>cnp.PyArray_DATA(given))[row] if item == 8 else (<int32_t *>cnp.PyArray_DATA(given))[row]
            if not 0 <= label < self.n_labels:
                return False
            labels[row] = <int32_t>label
        if objective.labels != NULL:
            objective.labels = labels
        else:  # a sigmoid's labels are a column of targets
            objective.targets = mlp_input_matrix(data=<char *>labels, type=MLP_I32, item=4, swapped=False, rows=rows,
                                                 columns=1, row_stride=4, column_stride=4, column_offsets=NULL,
                                                 row_starts=NULL, column_indices=NULL, wide_indices=False)
        return True

    cdef bint read_targets(self, mlp_input_matrix *targets, y, int64_t rows) except -1:
        cdef int outputs = targets.columns, dimensions = describe_plain_array(targets, y)
        if dimensions == 1:
            targets.rows, targets.columns, targets.row_stride = targets.columns, 1, targets.column_stride
        return dimensions and targets.rows == rows and targets.columns == outputs

    cdef bint is_within(self, double limit, mlp_input_matrix *x, mlp_scaling *scaling, double *peaks) noexcept:
        if limit and mlp_scan(peaks, MLP_ROW_PEAKS, self.network.c, x, scaling, NULL, x.rows) != MLP_OK:
            return False
        cdef int64_t row
        for row in range(x.rows if limit else 0):
            if peaks[row] > limit:
                return False
        return True

    cdef bint train(self, mlp_dataset *data, int64_t *order) except -1:
        cdef mlp_workspace *space = self.workspace.c
        cdef mlp_optimizer optimizer = self.optimizer.c
        cdef void *buffers[3]
        cdef void *copies[3]
        cdef int i, count = len(self.buffers)
        for i in range(count):
            buffers[i], copies[i] = cnp.PyArray_DATA(self.buffers[i]), cnp.PyArray_DATA(self.copies[i])
        cdef mlp_steps steps
        memset(&steps, 0, sizeof(steps))
        steps.order, steps.count, steps.rates = order, data.x.rows, &self.rates[self.rates_used]
        steps.dropout.on, steps.dropout.seed, steps.dropout.step = True, self.seed, self.state.steps
        cdef uint64_t epochs = self.state.epochs
        cdef int64_t row
        cdef bint finite
        with nogil:
            for row in range(steps.count):
                order[row] = row
            if self.shuffles:
                mlp_shuffle(order, steps.count, self.seed, epochs)
            for i in range(count):
                mlp_scan_parameters(space, copies[i], buffers[i])
            # A first moment cannot overflow without its parameter doing so.
            finite = (mlp_train(space, &optimizer, data, &steps) == MLP_OK and mlp_scan_parameters(space, NULL, buffers[0])
                      and (count < 3 or mlp_scan_parameters(space, NULL, buffers[2])))
            for i in range(0 if finite else count):
                mlp_scan_parameters(space, buffers[i], copies[i])
        cdef double loss = mlp_take_loss(space) / steps.count
        if not finite:
            return False
        cdef int64_t taken = optimizer.steps - self.optimizer.c.steps
        self.optimizer.c.steps, self.rates_used = optimizer.steps, self.rates_used + taken
        self.state.steps, self.state.optimizer_steps = steps.dropout.step + taken, optimizer.steps
        self.state.epochs = epochs + 1
        for key, curve in self.history.items():
            (<list>curve).append(loss if key == "loss" else NAN)
        return True

    def try_epoch(self, tuple settings, X, y):
        cdef mlp_dataset data = self.data
        cdef mlp_network *net = self.network.c
        if not self.has_settings(settings) or describe_plain_array(&data.x, X) != 2:
            return False
        cdef int64_t rows = data.x.rows
        if (data.x.columns != net.ops[0].inputs or data.x.column_stride != data.x.item
                or not self.batch <= rows <= self.most_rows):
            return False
        cdef Writing hold = Writing.__new__(Writing)
        if not hold.take(self.network):
            return False
        self.writes += 1  # it stays behind for good once anything else has changed the network
        cdef int64_t *memory = <int64_t *>PyMem_Malloc(2 * rows * sizeof(int64_t))
        try:
            return (
                self.writes == self.network.shared.writes
                and rows <= (len(self.rates) - self.rates_used) * self.batch
                and memory != NULL
                and (self.read_labels(&data.objective, <int32_t *>(memory + rows), y, rows) if self.n_labels
                     else self.read_targets(&data.objective.targets, y, rows))
                and self.is_within(self.input_limit, &data.x, &net.input_scaling, <double *>memory)
                and self.is_within(self.target_limit, &data.objective.targets, &net.target_scaling, <double *>memory)
                and self.train(&data, memory)
            )
        finally:
            PyMem_Free(memory)
            hold.release()
