/* Supervised training of one MLP a run, by the same passes and optimiser as PPO's. */
#pragma once
#include "adam.h"
#include "heads.h"

typedef enum { SMOOTH_L1, SQUARED, CROSS_ENTROPY } Loss;

typedef struct {
    const float *inputs, *targets, *weights;
    Size loss;
} Examples;

typedef struct {
    float lr, max_grad_norm, adam_eps;
} Rates;

/* Replaces one vector's outputs with the derivatives of its losses times `weight`, and returns those losses. */
INLINE Vec supervised_loss(Loss loss, float *outputs, const float *targets, Size columns, Vec weight, Ints live) {
    Vec sum = splat(0), mass = splat(0);
    if (loss == CROSS_ENTROPY) {
        log_softmax(outputs, columns);
        for (Size k = 0; k < columns; k++) mass += load(targets + k * TILE);
    } else {
        weight /= splat(columns);
    }
    for (Size k = 0; k < columns; k++) {
        Vec output = load(outputs + k * TILE), target = load(targets + k * TILE), error = output - target, slope;
        if (loss == CROSS_ENTROPY) {
            slope = mass * vector_exp(output) - target;
            sum -= target * output;
        } else {
            slope = loss == SQUARED ? 2 * error : clamp(error, -1, 1);
            sum += loss == SQUARED ? error * error : slope * (error - 0.5f * slope);
        }
        store(outputs + k * TILE, only(live, weight * slope));
    }
    return only(live, weight * sum);
}

/* Sets the gradient for one minibatch of the run whose examples start at `offset`, and returns its loss. */
static float regression_gradient(const Mlp *mlp, const Examples *examples, Size offset, const Size *chosen,
                                 Size size, const Workspace *work, float *targets) {
    const Size features = inputs_of(mlp), columns = outputs_of(mlp);
    Vec sum = splat(0);
    for (Size at = 0; at < size; at += TILE) {
        const Size count = MIN(TILE, size - at);
        float weights[TILE];
        gather(examples->inputs + offset * features, features, chosen + at, count, work->activations);
        gather(examples->targets + offset * columns, columns, chosen + at, count, targets);
        gather_weights(examples->weights, offset, chosen + at, count, weights);
        float *outputs = forward_tile(mlp, work->weights, PADDED, work->activations, count);
        for (Size lane = 0; lane < count; lane += LANES)
            sum += supervised_loss(examples->loss, outputs + lane, targets + lane, columns,
                                   load(weights + lane) / splat(size), first_lanes(count - lane));
        backward_tile(mlp, work->weights, outputs, count, work->gradient, at ? ADD : SET, work->transposed);
    }
    return total(sum);
}

static float regress_run(const Mlp *mlp, const Adam *adam, const Examples *examples, const Schedule *schedule,
                         const Rates *rates, Size run, const Workspace *work, float *targets) {
    double sum = 0;
    exchange_mlp(adam, run, mlp, work, 0, IN);
    for (Size step = schedule->first; step < schedule->last; step++) {
        Size size;
        const Size *chosen = minibatch_of(schedule, run, step, &size);
        sum += regression_gradient(mlp, examples, run * schedule->samples, chosen, size, work, targets);
        const float factor = clipping_factor(work, rates->max_grad_norm);
        adam_step(work, 0, work->size, factor, rates->lr, rates->adam_eps, ++adam->steps[run]);
    }
    exchange_mlp(adam, run, mlp, work, 0, OUT);
    return sum / (schedule->last - schedule->first);
}
