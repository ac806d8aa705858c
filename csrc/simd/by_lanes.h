/* Partial loads and stores of 128-bit vectors, for instruction sets that have no masks. */

INLINE vec vload_first(const real *p, int n) {
    vec a = {0};
    for (int i = 0; i < BY_TYPE(4, 2); i++) a[i] = i < n ? p[i] : 0;
    return a;
}

INLINE void vstore_first(real *p, vec a, int n) {
    for (int i = 0; i < BY_TYPE(4, 2); i++)
        if (i < n) p[i] = a[i];
}
