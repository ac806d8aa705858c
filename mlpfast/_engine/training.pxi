# Training's part of core.pyx.

cdef class Optimizer:
    """An update rule with its moments."""

    cdef mlp_optimizer c
    cdef Network network
    cdef object owners

    def __init__(self, Network network not None, str kind, tuple moments=(), int64_t steps=0,
                 double beta1=0, double beta2=0, bint nesterov=False, double epsilon=0,
                 bint epsilon_before_correction=False, double coupled_decay=0, double decoupled_decay=0,
                 double penalty=0, double clip_norm=0, gradient=None):
        self.owners, self.network = (moments, gradient), network
        self.c.clip_norm, self.c.gradient = clip_norm, address(gradient, network.real)
        first, second = (moments + (None, None))[:2]
        self.c.kind, self.c.steps = OPTIMIZERS[kind], steps
        self.c.first, self.c.second = address(first, network.real), address(second, network.real)
        self.c.beta1, self.c.beta2, self.c.nesterov = beta1, beta2, nesterov
        self.c.epsilon, self.c.epsilon_before_correction = epsilon, epsilon_before_correction
        self.c.coupled_decay, self.c.decoupled_decay, self.c.penalty = coupled_decay, decoupled_decay, penalty

    @staticmethod
    def sink(Network network not None, gradient):
        cdef Optimizer self = Optimizer.__new__(Optimizer)
        self.owners, self.network = gradient, network
        self.c.kind, self.c.gradient = MLP_STORE_GRADIENT, address(gradient, network.real)
        return self

    @property
    def steps(self):
        return self.c.steps

    def apply(self, gradient, double rate):
        cdef void *values = address(gradient, self.network.real)
        cdef mlp_status status
        with nogil:
            status = mlp_apply(self.network.c, &self.c, values, rate)
        return status == MLP_OK


cdef c_bool signal_raised(void *errors) noexcept with gil:
    """Runs Python's signal handlers, and keeps what they raise in that list."""
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        (<list>errors).append(error)
        return True
    return False


cdef class Workspace:
    """The thread plan and working memory for steps on one network. One thread uses it at a time."""

    cdef mlp_workspace *c
    cdef mlp_network net
    cdef Network network

    def __init__(self, Network network not None, InputMatrix x not None, int64_t batch, int moments=2,
                 bint lazy=False, bint bfloat16=False, bint input_gradient=False, bint lone_steps=False):
        cdef mlp_job job
        job.lone_steps = lone_steps
        job.batch, job.moments, job.bfloat16, job.input_gradient = batch, moments, bfloat16, input_gradient
        job.csr = not input_gradient and mlp_multiplies_csr(network.c, &x.c, lazy)
        job.lazy = lazy and job.csr
        self.network, self.net = network, network.shared.net
        self.c = mlp_workspace_new(&self.net, job)
        if self.c == NULL:
            raise MemoryError(f"no memory to train on batches of {batch:,} rows")

    def __dealloc__(self):
        mlp_workspace_free(self.c)

    def copy(self, to, source):
        cdef void *target = address(to, self.network.real)
        cdef void *values = address(source, self.network.real)
        cdef bint finite
        with nogil:
            finite = mlp_scan_parameters(self.c, target, values)
        return finite

    def is_finite(self, buffer):
        return self.copy(None, buffer)

    def take_loss(self):
        return mlp_take_loss(self.c)

    def plan(self):
        cdef int parts[2]
        grids = []
        for op in range(self.net.n_ops):
            mlp_planned_grid(parts, self.c, op)
            grids.append((parts[0], parts[1]))
        return mlp_planned_workers(self.c), grids

    def begin_step(self, InputMatrix x not None, tuple dropout):
        cdef cnp.npy_intp shape[2]
        shape[0], shape[1] = x.c.rows, self.net.ops[self.net.n_ops - 1].outputs
        cdef cnp.ndarray logits = cnp.PyArray_EMPTY(2, shape, self.network.real, 0)
        cdef mlp_dropout key = describe_dropout(dropout)
        cdef bint done
        self.network.borrow(&self.net)
        with nogil:
            done = mlp_begin_step(cnp.PyArray_DATA(logits), self.c, &x.c, key)
        mlp_give_back(&self.network.shared)
        return logits if done else None

    def train(self, Optimizer optimizer not None, Dataset data not None, order, rates, tuple dropout=None,
              input_gradient=None, bint follows_forward=False):
        cdef mlp_steps steps
        steps.follows_forward = follows_forward
        steps.order, steps.count = <int64_t *>address(order, cnp.NPY_INT64), len(order)
        steps.rates = <double *>address(rates, cnp.NPY_FLOAT64)
        steps.dropout = describe_dropout(dropout)
        steps.input_gradient = <double *>address(input_gradient, cnp.NPY_FLOAT64)
        cdef list errors = []
        steps.interrupted, steps.context = signal_raised, <void *>errors
        cdef mlp_status status
        self.network.borrow(&self.net)
        with nogil:
            status = mlp_train(self.c, &optimizer.c, &data.c, &steps)
        mlp_give_back(&self.network.shared)
        if errors:
            raise errors.pop()
        return status == MLP_OK
