/* One run's parameters, gradient and Adam moments, copied out to padded vectors for the length of a call. */
#pragma once
#include "mlp.h"

/* As arguments.Adam. `size` is P. */
typedef struct {
    float *parameters, *first_moment, *second_moment;
    Size *steps, size;
} Adam;

typedef struct {
    float *weights, *first, *second, *gradient, *activations, *transposed;
    Size size;
} Workspace;

/* Returns whether there was memory. The caller frees `weights`. */
static int open_workspace(Workspace *work, Size size, Size activations, Size transposed) {
    float *memory = allocate(4 * size + activations + transposed);
    if (!memory) return 0;
    float *tiles = memory + 4 * size;
    *work = (Workspace){memory, memory + size, memory + 2 * size, memory + 3 * size, tiles, tiles + activations, size};
    return 1;
}

typedef enum { IN, OUT } Direction;

/* Copies `rows` x `columns` numbers between a run's packed vectors and the workspace, whose padding it zeroes. */
static void exchange_rows(const Adam *adam, Size packed_at, const Workspace *work, Size padded_at, Size rows,
                          Size columns, Size stride, Direction direction) {
    float *packed[] = {adam->parameters, adam->first_moment, adam->second_moment};
    float *padded[] = {work->weights, work->first, work->second};
    const Size size = ROUND_UP(rows * stride, LANES);
    if (stride == columns) columns *= rows, rows = 1, stride = size;
    for (int part = 0; part < 3; part++)
        for (Size row = 0; row < rows; row++) {
            float *theirs = packed[part] + packed_at + row * columns, *ours = padded[part] + padded_at + row * stride;
            if (direction == IN && columns < stride) store(ours + stride - LANES, splat(0));
            memcpy(direction == IN ? ours : theirs, direction == IN ? theirs : ours, columns * sizeof(float));
        }
    if (direction == IN && size) store(work->gradient + padded_at + size - LANES, splat(0));
}

static void exchange_mlp(const Adam *adam, Size run, const Mlp *mlp, const Workspace *work, Size padded_at,
                         Direction direction) {
    Size packed_at = run * adam->size + mlp->start;
    for (Size layer = 0; layer < mlp->depth; layer++) {
        const Size outputs = mlp->widths[layer + 1];
        exchange_rows(adam, packed_at, work, padded_at, mlp->widths[layer] + 1, outputs,
                      row_stride(outputs, PADDED), direction);
        packed_at += layer_size(mlp, layer, PACKED);
        padded_at += layer_size(mlp, layer, PADDED);
    }
}

/* Adds the squares of `size` numbers to four sums. */
INLINE void add_squares(Vec sums[4], const float *gradient, Size size) {
    Size at = 0;
    for (; at + 4 * LANES <= size; at += 4 * LANES)
        UNROLLED for (int v = 0; v < 4; v++) {
            Vec slope = load(gradient + at + v * LANES);
            sums[v] = mad(slope, slope, sums[v]);
        }
    for (; at < size; at += LANES) {
        Vec slope = load_some(gradient + at, size - at);
        sums[0] = mad(slope, slope, sums[0]);
    }
}

/* What torch's clip_grad_norm_ would multiply a gradient with those squares by. NaN if it isn't finite. */
INLINE float clipping_factor(const Vec sums[4], float max_norm) {
    const float norm = sqrtf(total((sums[0] + sums[1]) + (sums[2] + sums[3])));
    const float factor = isinf(norm) ? NAN : max_norm / (norm + 1e-6f);
    return factor > 1 ? 1 : factor;
}

/* One run's settings but for the learning rate. */
typedef struct {
    double beta_1, beta_2, eps, max_grad_norm;
} Tuning;

/* Step number `step` of torch's Adam, on `size` numbers whose gradient is first multiplied by `factor`. */
static void adam_step(float *weights, float *firsts, float *seconds, const float *gradient, Size size,
                      float factor, float lr, const Tuning *tuning, Size step) {
    const double correction = sqrt(1 - pow(tuning->beta_2, step));
    const Vec rate = splat(-lr * correction / (1 - pow(tuning->beta_1, step)));
    const Vec floor = splat((float)tuning->eps * correction);
    const float first_share = 1 - tuning->beta_1, second_share = 1 - tuning->beta_2, kept = tuning->beta_2;
#define ADAM_STEP(count)                                                                                       \
    {                                                                                                          \
        Vec slope = factor * load_some(gradient + at, count), first = load_some(firsts + at, count);           \
        first = mad(splat(first_share), slope - first, first);                                                 \
        Vec second = mad(second_share * slope, slope, kept * load_some(seconds + at, count));                  \
        store_some(firsts + at, count, first);                                                                 \
        store_some(seconds + at, count, second);                                                               \
        store_some(weights + at, count, mad(rate, first / (root(second) + floor), load_some(weights + at, count))); \
    }
    Size at = 0;
    for (; at + LANES <= size; at += LANES) ADAM_STEP(LANES)
    if (at < size) ADAM_STEP(size - at)
#undef ADAM_STEP
}
