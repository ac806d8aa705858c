/* A float as the nearest bfloat16, with ties to even, as x86's instruction gives it. */
static inline unsigned short to_bfloat16(float value) {
    unsigned word;
    __builtin_memcpy(&word, &value, sizeof word);
    return (unsigned short)((value != value ? word | 0x400000u : word + 0x7fffu + (word >> 16 & 1)) >> 16);
}
