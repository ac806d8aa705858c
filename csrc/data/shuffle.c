#include "../kernels/kernels.h"

/* Fisher-Yates. The top half of a 128-bit product picks a place, with a bias below count / 2^64. */
void mlp_shuffle(int64_t *items, int64_t count, uint64_t seed, uint64_t draw) {
    const uint64_t key = mlp_hash(mlp_hash(seed) + draw);
    for (int64_t i = 1; i < count; i++) {
        const int64_t j = (int64_t)((unsigned __int128)mlp_hash(key + (uint64_t)i) * (uint64_t)(i + 1) >> 64);
        const int64_t moved = items[j];
        items[j] = items[i];
        items[i] = moved;
    }
}
