/* Adam and target averaging in place, on weights that lie in separate stretches of memory. */
#pragma once
#include "adam.h"

/* A stretch of every run's weights. Each stride is the distance from one run's numbers to the next's. */
typedef struct {
    float *weights;
    Size weights_stride;
    const float *gradient;
    Size gradient_stride;
    float *first, *second;
    Size moments_stride, size;
    const float *lr; /* [runs] */
} Segment;

static void step_segments(const Segment *segments, Size count, Size run, Size step, const Tuning *tuning) {
    float factor = 1;
    if (!isinf(tuning->max_grad_norm)) {
        Vec squares[4] = {{0}};
        for (const Segment *s = segments; s < segments + count; s++)
            add_squares(squares, s->gradient + run * s->gradient_stride, s->size);
        factor = clipping_factor(squares, tuning->max_grad_norm);
    }
    for (const Segment *s = segments; s < segments + count; s++)
        adam_step(s->weights + run * s->weights_stride, s->first + run * s->moments_stride,
                  s->second + run * s->moments_stride, s->gradient + run * s->gradient_stride, s->size, factor,
                  s->lr[run], tuning, step);
}

/* Moves `target` that share of the way to `source`. */
static void track_run(float *target, const float *source, Size size, float share) {
    if (share == 1) memcpy(target, source, size * sizeof(float));
    else if (share != 0)
        for (Size at = 0; at < size; at += LANES) {
            const Vec old = load_some(target + at, size - at);
            store_some(target + at, size - at, mad(splat(share), load_some(source + at, size - at) - old, old));
        }
}
