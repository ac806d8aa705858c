# cython: language_level=3, boundscheck=False, auto_pickle=False, freethreading_compatible=True
"""Buffers in, GIL released, status to exception. Callers have checked shapes and values."""

cimport cython
cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free, PyMem_Malloc
from libc.limits cimport INT_MAX
from libc.math cimport NAN, fabs
from libc.stdint cimport int32_t, int64_t, uint64_t, uintptr_t
from libc.stdlib cimport free
from libc.string cimport memset

from mlpfast._engine.mlp cimport *

import numpy as np

cdef extern from "Python.h":
    # Unlike a pthread's identity, this number is never given to a later thread, even in a forked child.
    uint64_t this_thread "PyThreadState_GetID(PyThreadState_Get())"

cnp.import_array()

ISAS = {"avx512": MLP_AVX512, "avx2": MLP_AVX2, "neon": MLP_NEON, "portable": MLP_PORTABLE}
PRECISIONS = {"bfloat16": MLP_BFLOAT16, "int8": MLP_INT8}
BACKENDS = {"auto": MLP_AUTO, "blas": MLP_BLAS, "fused": MLP_FUSED, "naive": MLP_NAIVE}
OUTPUT_FUNCTIONS = {"softmax": MLP_SOFTMAX_OUT, "sigmoid": MLP_SIGMOID_OUT, "identity": MLP_IDENTITY_OUT,
                "exp": MLP_EXP_OUT}
ACTIVATIONS = {name.removeprefix("MLP_").lower(): code
               for code, name in enumerate(MLP_ACTIVATION_NAMES.decode().split())}
LOSSES = {"cross_entropy": MLP_CROSS_ENTROPY, "binary_cross_entropy": MLP_BINARY_CROSS_ENTROPY,
          "squared": MLP_SQUARED, "absolute": MLP_ABSOLUTE, "huber": MLP_HUBER, "quantile": MLP_QUANTILE,
          "poisson": MLP_POISSON, "given_gradient": MLP_GIVEN_GRADIENT}
LOGITS, OUTPUTS, LOG_OUTPUTS, LABELS, JACOBIAN = MLP_LOGITS, MLP_OUTPUTS, MLP_LOG_OUTPUTS, MLP_LABELS, MLP_JACOBIAN

cdef dict OPS = {"dense": MLP_DENSE, "norm": MLP_NORM, "elementwise": MLP_ELEMENTWISE, "concat": MLP_CONCAT}
cdef dict OPTIMIZERS = {"sgd": MLP_SGD, "adam": MLP_ADAM}
cdef dict TYPES = {"f4": MLP_F32, "f8": MLP_F64, "f2": MLP_F16, "f16": MLP_LONG_DOUBLE, "b1": MLP_U8,
                   "u1": MLP_U8, "u2": MLP_U16, "u4": MLP_U32, "u8": MLP_U64,
                   "i1": MLP_I8, "i2": MLP_I16, "i4": MLP_I32, "i8": MLP_I64}
# Multiply-adds between two looks at Ctrl-C.
cdef int64_t WORK_PER_CALL = 500_000_000


cdef int64_t rows_between_looks(int64_t row_work) noexcept:
    """Large networks need long blocks of rows to run at full speed."""
    return max(WORK_PER_CALL // row_work, min(1024, 64 * WORK_PER_CALL // row_work), 256)


class NotFinite(ArithmeticError):
    """args[0] is the first row of the result that met a NaN or an infinity."""


def isa_supported(str isa):
    return mlp_isa_supported(ISAS[isa])


def has_dot_products(str isa, str precision):
    return mlp_has_dot_products(ISAS[isa], PRECISIONS[precision])


def set_cores(int cores):
    mlp_set_cores(cores)


def open_blas(bytes path):
    cdef const char *problem = mlp_load_blas(path)
    if problem != NULL:
        raise ImportError(f"mlpfast's OpenBLAS did not load: {problem.decode(errors='replace')}")
    return mlp_blas_version().decode(), mlp_blas_kernel().decode()


def run_multiply_adds(str isa, int64_t iterations):
    cdef mlp_isa code = ISAS[isa]
    cdef double flops
    with nogil:
        flops = mlp_multiply_add_loop(code, iterations)
    return flops


def shuffle(int64_t[::1] items, uint64_t seed, uint64_t draw):
    with nogil:
        mlp_shuffle(&items[0], items.shape[0], seed, draw)


cdef void *address(object array, int type_number) except? NULL:
    """The data of a contiguous array of that type, or NULL for None."""
    if array is None:
        return NULL
    if not (cnp.PyArray_Check(array) and cnp.PyArray_ISCARRAY_RO(array)
            and cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(array), type_number)):
        raise TypeError("the engine was handed an array of the wrong type or layout")
    return cnp.PyArray_DATA(array)


include "inputs.pxi"


cdef int describe_scaling(mlp_scaling *out, scaling) except -1:
    memset(out, 0, sizeof(mlp_scaling))
    if scaling is not None:
        out.offset = <double *>address(scaling.offset, cnp.NPY_FLOAT64)
        out.scale = <double *>address(scaling.scale, cnp.NPY_FLOAT64)
        out.keeps_zeros = scaling.keeps_zeros
    return 0


cdef mlp_dropout describe_dropout(tuple key) except *:
    cdef mlp_dropout dropout
    dropout.on = key is not None
    dropout.seed, dropout.step = key or (0, 0)
    return dropout


cdef object aligned_zeros(ptrdiff_t length, int type_number):
    """They start at a cache line, and zeros follow them to the end of one."""
    cdef cnp.npy_intp padded = length + 32
    cdef cnp.ndarray memory = cnp.PyArray_ZEROS(1, &padded, type_number, 0)
    cdef ptrdiff_t skip = -<uintptr_t>cnp.PyArray_DATA(memory) % 64 // cnp.PyArray_ITEMSIZE(memory)
    return memory[skip:skip + length]


cdef class Network:
    cdef mlp_shared_network shared
    cdef mlp_network *c
    cdef int real
    cdef readonly object parameters
    cdef readonly dict scalings  # those that C may still read, by identity
    cdef list padded_rows
    cdef void *entry
    cdef bint frozen

    def __cinit__(self):
        self.c, self.scalings, self.padded_rows = &self.shared.net, {}, []

    def __init__(self, ops, str output, dtype, str isa, bint dot_products, str backend, int threads):
        self.c.ops = <mlp_op *>PyMem_Calloc(len(ops), sizeof(mlp_op))
        if self.c.ops == NULL:
            raise MemoryError("no memory for the ops")
        self.c.n_ops = len(ops)
        self.real, self.c.type = dtype.num, TYPES[dtype.str[1:]]
        cdef mlp_op *op
        for index, given in enumerate(ops):
            op = &self.c.ops[index]
            op.kind, op.source, op.inputs, op.outputs = OPS[given.kind], given.source, given.inputs, given.outputs
            op.activation, op.dropout = ACTIVATIONS[given.activation], given.dropout
            op.skip, op.epsilon, op.numbers = given.skip, given.epsilon, (*given.numbers, 0, 0)[:2]
            if op.kind == MLP_ELEMENTWISE:
                op.factor = self.padded_row(given.scale.factor, op.outputs) if given.scale else NULL
                op.offset = self.padded_row(given.scale.offset if given.scale else 0, op.outputs)
        self.c.output, self.c.isa, self.c.backend = OUTPUT_FUNCTIONS[output], ISAS[isa], BACKENDS[backend]
        self.c.threads, self.c.dot_products = threads, dot_products
        mlp_lay_out(self.c)
        self.parameters = self.zeros()
        self.c.parameters = address(self.parameters, self.real)

    def __dealloc__(self):
        if self.entry != NULL:
            mlp_release_entry_point(&self.shared)
        cdef int op
        for op in range(self.c.n_ops):
            free(self.c.ops[op].packed)
        PyMem_Free(self.c.ops)

    cdef void *padded_row(self, values, int width) except NULL:
        row = aligned_zeros(width, self.real)
        row[:] = values
        self.padded_rows.append(row)
        return address(row, self.real)

    def zeros(self):
        return aligned_zeros(self.c.length, self.real)

    def views(self, buffer, str kind="dense"):
        weights, biases = [], []
        cdef mlp_op op
        for op in self.c.ops[:self.c.n_ops]:
            if op.kind != OPS[kind]:
                continue
            stored = buffer[op.weights:op.biases].reshape(-1, op.stride)
            if op.kind == MLP_NORM:
                weights.append(stored[0, :op.outputs])
            else:
                weights.append(stored[:, :op.inputs] if op.output_major else stored[:, :op.outputs].T)
            biases.append(buffer[op.biases:op.biases + op.outputs])
        return weights, biases

    def stored_layer(self, int layer):
        cdef mlp_op op = self.c.ops[[i for i in range(self.c.n_ops) if self.c.ops[i].kind == MLP_DENSE][layer]]
        return self.parameters[op.weights:op.biases], self.parameters[op.biases:op.biases + op.outputs]

    def freeze(self, list narrow):
        self.frozen = True
        self.parameters.flags.writeable = self.parameters.base.flags.writeable = False
        cdef mlp_narrow_weights weights
        dense = [op for op in range(self.c.n_ops) if self.c.ops[op].kind == MLP_DENSE]
        for op, given in zip(dense, narrow, strict=True):
            if given is None or given.float_products:
                continue
            weights.precision = PRECISIONS[given.precision]
            weights.values = address(given.values, cnp.NPY_INT8 if weights.precision == MLP_INT8 else cnp.NPY_UINT16)
            weights.input_scales = <float *>address(given.input_scales, cnp.NPY_FLOAT32)
            weights.output_scales = <float *>address(given.output_scales, cnp.NPY_FLOAT32)
            if mlp_quantize(self.c, op, weights) != MLP_OK:
                raise MemoryError("no memory for the packed weights")

    @property
    def uses_blas(self):
        return mlp_uses_blas(self.c)

    def multiplies_csr(self, InputMatrix x not None, bint lazy=False):
        return mlp_multiplies_csr(self.c, &x.c, lazy)

    def entry_point(self):
        if self.entry == NULL:
            self.entry = <void *>mlp_claim_entry_point(&self.shared)
        if self.entry == NULL:
            raise RuntimeError("at most 1,024 networks can have a C function at once; delete some of the others")
        return <uintptr_t>self.entry

    cdef object scan(self, mlp_scan_kind kind, InputMatrix x, scaling, rows, cnp.ndarray out):
        cdef int64_t *listed = <int64_t *>address(rows, cnp.NPY_INT64)
        cdef int64_t count = x.c.rows if rows is None else len(rows)
        cdef mlp_scaling by
        cdef mlp_status status
        describe_scaling(&by, scaling)
        with nogil:
            status = mlp_scan(cnp.PyArray_DATA(out), kind, self.c, &x.c, &by, listed, count)
        if status == MLP_NO_MEMORY:
            raise MemoryError("no memory to read the data")
        return out

    def column_statistics(self, InputMatrix x not None, rows):
        return self.scan(MLP_COLUMN_STATISTICS, x, None, rows, np.empty((5, x.c.columns)))

    def row_peaks(self, InputMatrix x not None, scaling):
        return self.scan(MLP_ROW_PEAKS, x, scaling, None, np.empty(x.c.rows))

    def row_major(self, InputMatrix x not None, bint wide):
        out = np.empty((x.c.rows, x.c.columns), np.float64 if wide else np.float32)
        return self.scan(MLP_COPY_AS_F64 if wide else MLP_COPY_AS_F32, x, None, None, out)

    def set_scalings(self, inputs, targets):
        self.scalings[id(inputs)], self.scalings[id(targets)] = inputs, targets
        describe_scaling(&self.c.input_scaling, inputs)
        describe_scaling(&self.c.target_scaling, targets)
        if not mlp_is_borrowed(&self.shared):
            self.scalings = {id(inputs): inputs, id(targets): targets}

    cdef int refuse(self) except -1:
        raise RuntimeError("this network is being trained or changed (by another thread, or when this process "
                           "forked); wait for that to end, or work on a copy")

    def begin_reading(self):
        cdef uint64_t token
        return token if mlp_begin_reading(&token, &self.shared, this_thread) else self.refuse()

    cpdef int end_reading(self, uint64_t token) except -1:
        return 0 if mlp_end_reading(&self.shared, token) else self.refuse()

    cdef uint64_t borrow(self, mlp_network *copy) except? 0:
        cdef uint64_t token
        return token if mlp_borrow(copy, &token, &self.shared, this_thread) else self.refuse()

    cdef object run(self, mlp_request *request, const mlp_input_matrix *x, int64_t rows, bint single):
        cdef mlp_network net
        cdef uint64_t token = self.borrow(&net)
        try:
            return self.run_on(&net, token, request, x, rows, single)
        finally:
            mlp_give_back(&self.shared)

    cdef object run_on(self, const mlp_network *net, uint64_t token, mlp_request *request, const mlp_input_matrix *x,
                       int64_t rows, bint single):
        cdef cnp.npy_intp shape[3]
        shape[0], shape[1], shape[2] = rows, net.ops[net.n_ops - 1].outputs, x.columns
        cdef int dimensions = 2, number = self.real
        cdef int64_t work = net.length + shape[1]
        if request.kind == MLP_LABELS:
            dimensions, number = 1, cnp.NPY_INT64
        elif request.kind == MLP_OUTPUTS and net.target_scaling.scale != NULL:
            number = cnp.NPY_FLOAT64
        elif request.kind == MLP_JACOBIAN:
            dimensions, work = 3, work * min(shape[1], shape[2])
            if net.input_scaling.scale != NULL or net.target_scaling.scale != NULL:
                number = cnp.NPY_FLOAT64
        out = cnp.PyArray_EMPTY(dimensions - single, &shape[<int>single], number, 0)
        request.out = cnp.PyArray_DATA(out)

        cdef int64_t bad_row = 0, chunk = rows if rows <= 256 else rows_between_looks(work) * net.threads
        cdef mlp_status status = MLP_OK
        while status == MLP_OK and request.end < rows:
            if request.end:
                PyErr_CheckSignals()
            request.begin, request.end = request.end, min(rows, request.end + chunk)
            with nogil:
                status = mlp_predict(request, &bad_row, net, x)
        self.end_reading(token)
        if status == MLP_NO_MEMORY:
            raise MemoryError("no memory for the prediction's working space")
        if status == MLP_NOT_FINITE:
            raise NotFinite(bad_row)
        return out

    def try_plain_array(self, X, mlp_output_kind kind):
        cdef mlp_input_matrix x
        cdef mlp_request request
        cdef int dimensions = describe_plain_array(&x, X), inputs = self.c.ops[0].inputs
        if not (dimensions == 2 or dimensions == 1 and inputs > 1) or x.columns != inputs:
            return None
        memset(&request, 0, sizeof(request))
        request.kind = kind
        try:
            return self.run(&request, &x, x.rows, dimensions == 1)
        except NotFinite:
            return None

    def predict(self, InputMatrix x not None, mlp_output_kind kind, rows=None, hidden=None, Dataset dataset=None,
                losses=None, tuple dropout=None):
        cdef mlp_request request
        memset(&request, 0, sizeof(request))
        request.kind = kind
        request.dropout = describe_dropout(dropout)
        request.rows = <int64_t *>address(rows, cnp.NPY_INT64)
        if dataset is not None:
            request.objective, request.losses = &dataset.c.objective, address(losses, self.real)
        if hidden:
            addresses = np.array([<uintptr_t>address(array, self.real) for array in hidden], np.uintp)
            request.hidden = <void **>address(addresses, addresses.dtype.num)
        return self.run(&request, &x.c, x.c.rows if rows is None else len(rows), False)


@cython.no_gc_clear
cdef class Writing:
    """A thread's hold on a network. It is compiled, so Ctrl-C cannot land between taking and returning it."""

    cdef Network network

    def __init__(self, Network network not None, bint reentrant=False):
        if network.frozen:
            raise ValueError("a quantized network cannot be trained or changed: change the original and quantize "
                             "it again, or take a float32 copy with net[:]")
        if mlp_is_writer(&network.shared, this_thread):
            if reentrant:
                return
            raise RuntimeError("this network is being trained, so its own fit's callback cannot also train it or "
                               "copy into it; work on a copy")
        if not self.take(network):
            network.refuse()

    cdef bint take(self, Network network) noexcept:
        if not mlp_begin_writing(&network.shared, this_thread):
            return False
        self.network = network
        return True

    cdef void release(self) noexcept:
        if self.network is not None:
            mlp_end_writing(&self.network.shared)
            self.network = None

    def __enter__(self):
        pass

    def __exit__(self, *error):
        self.release()

    def __dealloc__(self):
        # Ctrl-C came before the `with` block began.
        self.release()


include "training.pxi"
include "stream.pxi"
include "tables.pxi"
