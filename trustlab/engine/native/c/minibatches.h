/* The minibatches of an update. */
#pragma once
#include "matrix.h"

/* Which samples each minibatch step takes. `order` is [runs, epochs, samples]; steps first to last - 1 are taken. */
typedef struct {
    const Size *order;
    Size runs, epochs, samples, minibatch, first, last;
} Schedule;

/* The samples of one step. The last minibatch of an epoch may be short. */
static const Size *minibatch_of(const Schedule *schedule, Size run, Size step, Size *count) {
    const Size per_epoch = (schedule->samples + schedule->minibatch - 1) / schedule->minibatch;
    const Size at = step % per_epoch * schedule->minibatch;
    *count = MIN(schedule->minibatch, schedule->samples - at);
    return schedule->order + (run * schedule->epochs + step / per_epoch) * schedule->samples + at;
}

static int stays_in_range(const Schedule *schedule) {
    int outside = 0;
    for (Size at = 0; at < schedule->runs * schedule->epochs * schedule->samples; at++)
        outside |= (uint64_t)schedule->order[at] >= (uint64_t)schedule->samples;
    return !outside;
}

/* A tile's row of sample weights: ones if there are none. */
static void gather_weights(const float *weights, Size offset, const Size *chosen, Size count, float *row) {
    if (weights) gather(weights + offset, 1, chosen, count, row);
    else for (Size lane = 0; lane < count; lane += LANES) store(row + lane, splat(1));
}
