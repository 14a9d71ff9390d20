/* Exposes the kernels' approximated functions, and the fastest arithmetic that the core can do. */
#include "functions.h"

#define EXPOSE(name, function)                                                     \
    void name(float *values, Size count) {                                         \
        for (Size at = 0; at < count; at += LANES) store(values + at, function(load(values + at))); \
    }
EXPOSE(apply_tanh, vector_tanh)
EXPOSE(apply_exp, vector_exp)
EXPOSE(apply_log, vector_log)
EXPOSE(apply_sqrt, root)

/* Independent multiply-adds on registers alone. Returns how many operations it did. */
Size saturate(float *sink, Size rounds) {
    enum { CHAINS = BLOCK_VECTORS * BLOCK_ROWS };
    const Vec factor = splat(sink[0]);
    Vec sums[CHAINS];
    UNROLLED for (int chain = 0; chain < CHAINS; chain++) sums[chain] = splat(chain);
    for (Size round = 0; round < rounds; round++)
        UNROLLED for (int chain = 0; chain < CHAINS; chain++) sums[chain] = mad(factor, factor, sums[chain]);
    UNROLLED for (int chain = 0; chain < CHAINS; chain++) sink[0] += total(sums[chain]);
    return 2 * rounds * CHAINS * LANES;
}
