# A table's encoding, and a blend of networks behind it.

cdef extern from "table_row.h" nogil:
    ctypedef struct mlp_table_feature:
        int32_t column, kind, first
        double period, median, spread, offset, factor

    ctypedef struct mlp_table_bin:
        int32_t feature, is_last
        double low, high, offset, factor

    ctypedef struct mlp_table_category:
        int32_t column, words, levels, indicators, dense, sparse

    ctypedef struct mlp_table_encoding:
        int32_t n_features, n_flagged, n_bins, n_categories, n_pairs, n_pair_keys, first_bin, first_pair
        const mlp_table_feature *features
        const double *level_features
        const int32_t *flagged
        const mlp_table_bin *bins
        const mlp_table_category *categories
        const int32_t *paired_columns
        const int64_t *pair_keys

    double mlp_table_feature_of(const mlp_table_encoding *, int32_t, const double *)
    int32_t *mlp_table_mark(const mlp_table_category *, int32_t, float *, int32_t *)
    int32_t *mlp_table_encode(const mlp_table_encoding *, const double *, int, double *, float *, int32_t *)


cdef cnp.ndarray zeros(cnp.npy_intp rows, cnp.npy_intp columns, int type_number):
    """Flat if `rows` is -1."""
    cdef cnp.npy_intp shape[2]
    shape[0], shape[1] = rows, columns
    return cnp.PyArray_ZEROS(1 + (rows >= 0), &shape[<int>(rows < 0)], type_number, 0)


cdef class TableEncoding:
    cdef mlp_table_encoding c
    cdef object owners

    def __init__(self, int first_bin, int first_pair, const mlp_table_feature[::1] features,
                 const double[::1] level_features, const int32_t[::1] flagged, const mlp_table_bin[::1] bins,
                 const mlp_table_category[::1] categories, const int32_t[:, ::1] paired_columns,
                 const int64_t[::1] pair_keys):
        self.owners = features, level_features, flagged, bins, categories, paired_columns, pair_keys
        self.c = mlp_table_encoding(
            len(features), len(flagged), len(bins), len(categories), len(paired_columns), len(pair_keys), first_bin,
            first_pair, &features[0], &level_features[0], &flagged[0], &bins[0], &categories[0],
            &paired_columns[0, 0], &pair_keys[0])

    def features(self, const double[:, ::1] values):
        cdef double[:, ::1] out = zeros(len(values), self.c.n_features, cnp.NPY_FLOAT64)
        cdef Py_ssize_t row, feature
        for row in range(len(values)):
            for feature in range(self.c.n_features):
                out[row, feature] = mlp_table_feature_of(&self.c, feature, &values[row, 0])
        return out.base

    cpdef tuple encode(self, cnp.ndarray values, words, bint differences=False):
        cdef Py_ssize_t row, rows = values.shape[0], n_words = 0 if words is None else len(words)
        cdef Py_ssize_t width = self.c.first_bin + self.c.n_bins
        dense, starts = zeros(rows, width, cnp.NPY_FLOAT32), zeros(-1, rows + 1, cnp.NPY_INT32)
        entries = zeros(-1, rows * (self.c.n_categories + self.c.n_pairs) + n_words, cnp.NPY_INT32)
        z = zeros(-1, self.c.n_features, cnp.NPY_FLOAT64)
        cdef double *cells = <double *>address(values, cnp.NPY_FLOAT64)
        cdef int32_t *word = <int32_t *>address(words, cnp.NPY_INT32)
        cdef int32_t *end = <int32_t *>entries.data
        cdef float *inputs
        with nogil:
            for row in range(rows):
                inputs = <float *>dense.data + row * width
                while n_words and word[0] == row:
                    end = mlp_table_mark(self.c.categories + word[1], word[2], inputs, end)
                    word, n_words = word + 3, n_words - 1
                end = mlp_table_encode(&self.c, cells + row * values.shape[1], differences, <double *>z.data, inputs,
                                       end)
                (<int32_t *>starts.data)[row + 1] = end - <int32_t *>entries.data
        return dense, entries, starts


cdef struct table_member:
    const mlp_network *net
    int n_sparse
    double share


cdef void join_as_csr(mlp_input_matrix *out, const mlp_input_matrix *dense, const int32_t *entries,
                      const int32_t *starts, int n_sparse) noexcept nogil:
    """The dense inputs, and after them the sparse ones below `n_sparse`."""
    cdef float *values = <float *>out.data
    cdef int32_t *columns = <int32_t *>out.column_indices
    cdef const float *given
    cdef int32_t row, j, count = 0
    for row in range(dense.rows):
        given = <const float *>(dense.data + row * dense.row_stride)
        for j in range(dense.columns):
            values[count], columns[count] = given[j], j
            count += given[j] != 0
        for j in range(starts[row], starts[row + 1]):
            values[count], columns[count] = 1, dense.columns + entries[j]
            count += entries[j] < n_sparse
        (<int32_t *>out.row_starts)[row + 1] = count
    out.columns = dense.columns + n_sparse


cdef class TableBlend:
    """Its networks must never change, and must read the differences of bins."""

    cdef TableEncoding encoding
    cdef table_member *members
    cdef int count, outputs, most_joined
    cdef tuple networks

    def __init__(self, TableEncoding encoding not None, networks, sparse_inputs, shares):
        self.encoding, self.networks, self.count = encoding, tuple(networks), len(networks)
        self.members = <table_member *>PyMem_Calloc(self.count, sizeof(table_member))
        if self.members == NULL:
            raise MemoryError("no memory for the members")
        cdef Network network
        for i, network in enumerate(self.networks):
            self.members[i] = table_member(network.c, sparse_inputs[i], shares[i])
            self.outputs = network.c.ops[network.c.n_ops - 1].outputs
            if sparse_inputs[i]:
                self.most_joined = max(self.most_joined, network.c.ops[0].inputs - sparse_inputs[i])

    def __dealloc__(self):
        PyMem_Free(self.members)

    def __call__(self, cnp.ndarray values not None, words):
        cdef cnp.ndarray dense, entries, starts
        dense, entries, starts = self.encoding.encode(values, words, True)
        cdef Py_ssize_t j, rows = values.shape[0], room = rows * self.most_joined + entries.shape[0]
        total, each = zeros(rows, self.outputs, cnp.NPY_FLOAT64), zeros(rows, self.outputs, cnp.NPY_FLOAT64)
        joined = zeros(-1, 2 * room + rows + 1, cnp.NPY_INT32)
        cdef mlp_input_matrix x, csr
        describe_plain_array(&x, dense)
        csr = x
        csr.data, csr.column_indices, csr.row_starts = joined.data, joined.data + 4 * room, joined.data + 8 * room
        cdef mlp_request request
        memset(&request, 0, sizeof(request))
        request.kind, request.end, request.out = MLP_WIDE_OUTPUTS, rows, each.data
        cdef mlp_status status = MLP_OK
        cdef int64_t bad_row
        cdef table_member member
        with nogil:
            for member in self.members[:self.count]:
                x.columns = member.net.ops[0].inputs - member.n_sparse
                if member.n_sparse:
                    join_as_csr(&csr, &x, <int32_t *>entries.data, <int32_t *>starts.data, member.n_sparse)
                status = mlp_predict(&request, &bad_row, member.net, &csr if member.n_sparse else &x)
                if status != MLP_OK:
                    break
                for j in range(rows * self.outputs):
                    (<double *>total.data)[j] += member.share * (<double *>each.data)[j]
        if status == MLP_NO_MEMORY:
            raise MemoryError("no memory for the prediction's working space")
        if status != MLP_OK:
            raise ValueError("a member of this model overflows float32, so its weights are damaged")
        return total
