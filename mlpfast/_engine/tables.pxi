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


cdef cnp.ndarray join_as_csr(mlp_input_matrix *x, const int32_t *entries, const int32_t *starts, int n_sparse):
    """Turns dense inputs into CSR rows that go on with the sparse inputs below `n_sparse`. Returns their memory."""
    cdef Py_ssize_t room = x.rows * x.columns + starts[x.rows]
    memory = zeros(-1, 2 * room + x.rows + 1, cnp.NPY_INT32)
    cdef float *values = <float *>memory.data
    cdef int32_t *columns = <int32_t *>memory.data + room
    cdef int32_t *row_starts = columns + room
    cdef const float *given
    cdef int32_t row, j, count = 0
    for row in range(x.rows):
        given = <const float *>(x.data + row * x.row_stride)
        for j in range(x.columns):
            values[count], columns[count] = given[j], j
            count += given[j] != 0
        for j in range(starts[row], starts[row + 1]):
            values[count], columns[count] = 1, x.columns + entries[j]
            count += entries[j] < n_sparse
        row_starts[row + 1] = count
    x.data, x.column_indices, x.row_starts = memory.data, columns, row_starts
    x.columns += n_sparse
    return memory


cdef class TableBlend:
    """Its networks must never change, and must read the differences of bins."""

    cdef TableEncoding encoding
    cdef list networks, widths  # each width is a count of dense inputs and of sparse ones that some member reads
    cdef const int64_t[::1] member_widths
    cdef const double[::1] shares
    cdef int outputs

    def __init__(self, TableEncoding encoding not None, networks, widths, shares):
        self.encoding, self.networks, self.shares = encoding, list(networks), shares
        self.widths = sorted(set(widths))
        self.member_widths = np.array([self.widths.index(width) for width in widths], np.int64)
        cdef Network first = networks[0]
        self.outputs = first.c.ops[first.c.n_ops - 1].outputs

    def __call__(self, cnp.ndarray values not None, words, int threads):
        cdef cnp.ndarray dense, entries, starts
        dense, entries, starts = self.encoding.encode(values, words, True)
        cdef Py_ssize_t i, j, count = len(self.networks), size = values.shape[0] * self.outputs
        total, each = zeros(values.shape[0], self.outputs, cnp.NPY_FLOAT64), zeros(count, size, cnp.NPY_FLOAT64)
        memory = [zeros(len(self.widths), sizeof(mlp_input_matrix), cnp.NPY_UINT8),
                  zeros(count, sizeof(mlp_member), cnp.NPY_UINT8)]
        cdef mlp_input_matrix *inputs = <mlp_input_matrix *>cnp.PyArray_DATA(memory[0])
        cdef mlp_member *members = <mlp_member *>cnp.PyArray_DATA(memory[1])
        for i, (n_dense, n_sparse) in enumerate(self.widths):
            describe_plain_array(&inputs[i], dense)
            inputs[i].columns = n_dense
            if n_sparse:
                memory.append(join_as_csr(&inputs[i], <int32_t *>entries.data, <int32_t *>starts.data, n_sparse))
        for i in range(count):
            members[i] = mlp_member((<Network>self.networks[i]).c, &inputs[self.member_widths[i]])
        cdef mlp_status status
        with nogil:
            status = mlp_predict_members(<double *>each.data, members, count, threads)
            for i in range(count):
                for j in range(size):
                    (<double *>total.data)[j] += self.shares[i] * (<double *>each.data)[i * size + j]
        if status == MLP_NO_MEMORY:
            raise MemoryError("no memory for the prediction's working space")
        if status != MLP_OK:
            raise ValueError("a member of this model overflows float32, so its weights are damaged")
        return total
