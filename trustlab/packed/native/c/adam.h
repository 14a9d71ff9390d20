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

/* What torch's clip_grad_norm_ would multiply the gradient by. NaN if the gradient holds one. */
static float clipping_factor(const Workspace *work, float max_norm) {
    Vec sums[4] = {{0}};
    Size at = 0;
    for (; at + 4 * LANES <= work->size; at += 4 * LANES)
        UNROLLED for (int v = 0; v < 4; v++) {
            Vec slope = load(work->gradient + at + v * LANES);
            sums[v] = mad(slope, slope, sums[v]);
        }
    for (; at < work->size; at += LANES) sums[0] = mad(load(work->gradient + at), load(work->gradient + at), sums[0]);
    const float norm = sqrtf(total((sums[0] + sums[1]) + (sums[2] + sums[3])));
    const float factor = isinf(norm) ? NAN : max_norm / (norm + 1e-6f);
    return factor > 1 ? 1 : factor;
}

/* Step number `step` of torch's Adam, on the gradient times `factor`, from position `from` up to `to`. */
static void adam_step(const Workspace *work, Size from, Size to, float factor, float lr, float eps, Size step) {
    const double correction = sqrt(1 - pow(0.999, step));
    const Vec rate = splat(-lr * correction / (1 - pow(0.9, step))), floor = splat(eps * correction);
    float *weights = work->weights, *firsts = work->first, *seconds = work->second;
    const float *gradient = work->gradient;
    for (Size at = from; at < to; at += LANES) {
        Vec slope = factor * load(gradient + at), first = load(firsts + at);
        first = mad(splat(0.1f), slope - first, first);
        Vec second = mad(0.001f * slope, slope, 0.999f * load(seconds + at));
        store(firsts + at, first);
        store(seconds + at, second);
        store(weights + at, mad(rate, first / (root(second) + floor), load(weights + at)));
    }
}
