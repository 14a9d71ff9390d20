/* The action distribution, for one vector of samples. `outputs`, `actions` and `allowed` point into tiles.
 *
 * An action is some choices and then some numbers, all independent. The actor's outputs are each choice's
 * logits in turn, then the numbers' means, then perhaps their log deviations. */
#pragma once
#include "mlp.h"

/* As layout.Layout. `log_std` is its position in a run's vector, and `options` has each choice's count. */
typedef struct {
    const Mlp *actor, *critic;
    Size log_std, state_dependent, dimensions, logits, choices, options[];
} Layout;

INLINE Size action_columns(const Layout *layout) { return layout->choices + layout->dimensions; }
INLINE Size own_log_stds(const Layout *layout) { return layout->state_dependent ? 0 : layout->dimensions; }

/* A tile for the actions, then one for the masks. */
INLINE Size head_size(const Layout *layout) { return (action_columns(layout) + layout->logits) * TILE; }

/* `first` and `end` bound the choice's logits. */
#define EACH_CHOICE                                                                                    \
    for (Size choice = 0, first = 0, end; choice < layout->choices && (end = first + layout->options[choice]); \
         choice++, first = end)

static const float HALF_LOG_TWO_PI = 0.918938533f, RULED_OUT = -1e30f;

/* A tile of ones and zeros from masks [samples, logits], or NULL if there are none. */
static const float *gather_masks(const Layout *layout, const uint8_t *masks, Size offset, const Size *chosen,
                                 Size count, float *allowed) {
    if (!masks) return NULL;
    for (Size sample = 0; sample < ROUND_UP(count, LANES); sample++)
        for (Size k = 0; k < layout->logits; k++)
            allowed[k * TILE + sample] =
                sample >= count || masks[(offset + (chosen ? chosen[sample] : sample)) * layout->logits + k];
    return allowed;
}

/* Turns logits into log-probabilities, in place. */
INLINE void log_softmax(float *outputs, Size options) {
    Vec largest = load(outputs), sum = splat(0);
    for (Size k = 1; k < options; k++) largest = at_least(load(outputs + k * TILE), largest);
    for (Size k = 0; k < options; k++) sum += vector_exp(load(outputs + k * TILE) - largest);
    const Vec log_sum = vector_log(sum);
    for (Size k = 0; k < options; k++) store(outputs + k * TILE, load(outputs + k * TILE) - largest - log_sum);
}

/* Comes before the functions below. */
INLINE void prepare_head(const Layout *layout, float *outputs, const float *allowed) {
    for (Size k = 0; allowed && k < layout->logits; k++)
        store(outputs + k * TILE, choose(load(allowed + k * TILE) > 0, load(outputs + k * TILE), splat(RULED_OUT)));
    EACH_CHOICE log_softmax(outputs + first * TILE, end - first);
}

INLINE Vec log_std_of(const Layout *layout, const float *outputs, const float *log_std, Size k) {
    if (!layout->state_dependent) return splat(log_std[k]);
    return load(outputs + (layout->logits + layout->dimensions + k) * TILE);
}

/* Replaces noise (uniform for choices, else standard normal) with the actions that it draws.
 * A choice is an allowed one whatever the rounding, and even if the outputs are NaN. */
INLINE void draw(const Layout *layout, const float *outputs, const float *log_std, const float *allowed,
                 float *actions) {
    EACH_CHOICE {
        Vec below = splat(0), taken = splat(-1);
        for (Size k = first; k < end; k++) {
            Ints reached = (taken < 0) | (below <= load(actions + choice * TILE));
            taken = choose(allowed ? reached & (load(allowed + k * TILE) > 0) : reached, splat(k - first), taken);
            if (k + 1 < end) below += vector_exp(load(outputs + k * TILE));
        }
        store(actions + choice * TILE, at_least(taken, splat(0)));
    }
    for (Size k = 0; k < layout->dimensions; k++) {
        float *action = actions + (layout->choices + k) * TILE;
        Vec std = vector_exp(log_std_of(layout, outputs, log_std, k));
        store(action, mad(std, load(action), load(outputs + (layout->logits + k) * TILE)));
    }
}

/* NaN for a choice that doesn't exist. */
INLINE Vec log_prob_of(const Layout *layout, const float *outputs, const float *log_std, const float *actions) {
    Vec sum = splat(0);
    EACH_CHOICE {
        Vec chosen = splat(NAN);
        for (Size k = first; k < end; k++)
            chosen = choose(load(actions + choice * TILE) == splat(k - first), load(outputs + k * TILE), chosen);
        sum += chosen;
    }
    for (Size k = 0; k < layout->dimensions; k++) {
        Vec log_scale = log_std_of(layout, outputs, log_std, k);
        Vec gap = load(actions + (layout->choices + k) * TILE) - load(outputs + (layout->logits + k) * TILE);
        Vec z = gap * vector_exp(-log_scale);
        sum -= mad(0.5f * z, z, log_scale + HALF_LOG_TWO_PI);
    }
    return sum;
}

INLINE Vec entropy_of_choice(const float *outputs, Size first, Size end) {
    Vec entropy = splat(0);
    for (Size k = first; k < end; k++) entropy -= vector_exp(load(outputs + k * TILE)) * load(outputs + k * TILE);
    return entropy;
}

INLINE Vec entropy_of(const Layout *layout, const float *outputs, const float *log_std) {
    Vec sum = splat(0);
    EACH_CHOICE sum += entropy_of_choice(outputs, first, end);
    for (Size k = 0; k < layout->dimensions; k++)
        sum += log_std_of(layout, outputs, log_std, k) + (0.5f + HALF_LOG_TWO_PI);
    return sum;
}

/* Given the loss's derivatives by the log-probability and by the entropy, replaces the outputs with its
 * derivatives by them (zero outside `live`) and adds to those by the run's own log std. Returns the entropy. */
INLINE Vec differentiate_head(const Layout *layout, float *outputs, const float *log_std, const float *actions,
                              Vec by_log_prob, Vec by_entropy, Ints live, float *by_log_std) {
    Vec sum = splat(0);
    EACH_CHOICE {
        const Vec entropy = entropy_of_choice(outputs, first, end);
        for (Size k = first; k < end; k++) {
            const Vec output = load(outputs + k * TILE), p = vector_exp(output);
            const Vec taken = indicator(load(actions + choice * TILE) == splat(k - first));
            store(outputs + k * TILE, only(live, by_log_prob * (taken - p) - by_entropy * p * (output + entropy)));
        }
        sum += entropy;
    }
    for (Size k = 0; k < layout->dimensions; k++) {
        float *mean = outputs + (layout->logits + k) * TILE;
        const Vec log_scale = log_std_of(layout, outputs, log_std, k), precision = vector_exp(-log_scale);
        const Vec z = (load(actions + (layout->choices + k) * TILE) - load(mean)) * precision;
        const Vec by_log_scale = only(live, mad(by_log_prob, mad(z, z, splat(-1)), by_entropy));
        store(mean, only(live, by_log_prob * z * precision));
        if (layout->state_dependent) store(mean + layout->dimensions * TILE, by_log_scale);
        else by_log_std[k] += total(by_log_scale);
        sum += log_scale + (0.5f + HALF_LOG_TWO_PI);
    }
    return sum;
}
