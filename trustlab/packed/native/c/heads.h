/* The action distributions, for one vector of samples. `outputs` and `actions` point into tiles. */
#pragma once
#include "mlp.h"

typedef enum { CATEGORICAL, GAUSSIAN, STATE_GAUSSIAN } Head;

/* As layout.Layout. `log_std` is its position in a run's vector. */
typedef struct {
    const Mlp *actor, *critic;
    Size head, actions, log_std;
} Layout;

INLINE Size action_columns(const Layout *layout) { return layout->head == CATEGORICAL ? 1 : layout->actions; }

static const float HALF_LOG_TWO_PI = 0.918938533f;

/* Turns logits into log-probabilities, in place. */
INLINE void log_softmax(float *outputs, Size choices) {
    Vec largest = load(outputs), sum = splat(0);
    for (Size k = 1; k < choices; k++) largest = at_least(load(outputs + k * TILE), largest);
    for (Size k = 0; k < choices; k++) sum += vector_exp(load(outputs + k * TILE) - largest);
    const Vec log_sum = vector_log(sum);
    for (Size k = 0; k < choices; k++) store(outputs + k * TILE, load(outputs + k * TILE) - largest - log_sum);
}

/* Comes before the functions below. */
INLINE void prepare_head(const Layout *layout, float *outputs) {
    if (layout->head == CATEGORICAL) log_softmax(outputs, layout->actions);
}

INLINE Vec log_std_of(const Layout *layout, const float *outputs, const float *log_std, Size k) {
    return layout->head == GAUSSIAN ? splat(log_std[k]) : load(outputs + (layout->actions + k) * TILE);
}

/* Replaces noise (uniform for choices, else standard normal) with the actions that it draws. */
INLINE void draw(const Layout *layout, const float *outputs, const float *log_std, float *actions) {
    if (layout->head == CATEGORICAL) {
        Vec below = splat(0), choice = splat(0);
        for (Size k = 0; k + 1 < layout->actions; k++) {
            below += vector_exp(load(outputs + k * TILE));
            choice += indicator(below <= load(actions));
        }
        store(actions, choice);
        return;
    }
    for (Size k = 0; k < layout->actions; k++) {
        Vec std = vector_exp(log_std_of(layout, outputs, log_std, k));
        store(actions + k * TILE, mad(std, load(actions + k * TILE), load(outputs + k * TILE)));
    }
}

/* NaN for a choice that doesn't exist. */
INLINE Vec log_prob_of(const Layout *layout, const float *outputs, const float *log_std, const float *actions) {
    if (layout->head == CATEGORICAL) {
        Vec chosen = splat(NAN);
        for (Size k = 0; k < layout->actions; k++)
            chosen = choose(load(actions) == splat(k), load(outputs + k * TILE), chosen);
        return chosen;
    }
    Vec sum = splat(0);
    for (Size k = 0; k < layout->actions; k++) {
        Vec log_scale = log_std_of(layout, outputs, log_std, k);
        Vec z = (load(actions + k * TILE) - load(outputs + k * TILE)) * vector_exp(-log_scale);
        sum -= mad(0.5f * z, z, log_scale + HALF_LOG_TWO_PI);
    }
    return sum;
}

INLINE Vec entropy_of(const Layout *layout, const float *outputs, const float *log_std) {
    Vec sum = splat(0);
    for (Size k = 0; k < layout->actions; k++) {
        if (layout->head == CATEGORICAL) sum -= vector_exp(load(outputs + k * TILE)) * load(outputs + k * TILE);
        else sum += log_std_of(layout, outputs, log_std, k) + (0.5f + HALF_LOG_TWO_PI);
    }
    return sum;
}

/* Given the loss's derivatives by the log-probability and by the entropy, replaces the outputs with its
 * derivatives by them (zero outside `live`) and adds to those by the run's own log std. */
INLINE void differentiate_head(const Layout *layout, float *outputs, const float *log_std, const float *actions,
                               Vec by_log_prob, float by_entropy, Vec entropy, Ints live, float *by_log_std) {
    for (Size k = 0; k < layout->actions; k++) {
        const Vec output = load(outputs + k * TILE);
        if (layout->head == CATEGORICAL) {
            Vec p = vector_exp(output), taken = indicator(load(actions) == splat(k));
            store(outputs + k * TILE, only(live, by_log_prob * (taken - p) - by_entropy * p * (output + entropy)));
            continue;
        }
        Vec precision = vector_exp(-log_std_of(layout, outputs, log_std, k));
        Vec z = (load(actions + k * TILE) - output) * precision;
        Vec by_log_scale = only(live, mad(by_log_prob, mad(z, z, splat(-1)), splat(by_entropy)));
        store(outputs + k * TILE, only(live, by_log_prob * z * precision));
        if (layout->head == GAUSSIAN) by_log_std[k] += total(by_log_scale);
        else store(outputs + (layout->actions + k) * TILE, by_log_scale);
    }
}
