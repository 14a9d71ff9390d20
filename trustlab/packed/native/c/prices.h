/* Log-probabilities and entropies from an actor's outputs, and their derivatives, for losses computed elsewhere. */
#pragma once
#include "heads.h"

/* Arrays are [runs, samples, ...], but `log_std` is [runs, own log stds]. */
typedef struct {
    const Layout *layout;
    Size runs, samples;
    const float *outputs, *log_std;
    const float *actions;
    const uint8_t *masks;
} Prices;

INLINE Size prices_size(const Layout *layout) { return head_size(layout) + outputs_of(layout->actor) * TILE; }

/* Fills the tiles of actions, masks and outputs, and returns the last. */
static float *load_prices(const Prices *p, Size first, Size count, float *actions) {
    const Layout *layout = p->layout;
    const Size columns = action_columns(layout), width = outputs_of(layout->actor);
    float *outputs = actions + head_size(layout);
    const float *allowed = gather_masks(layout, p->masks, first, NULL, count, actions + columns * TILE);
    gather(p->actions + first * columns, columns, NULL, count, actions);
    gather(p->outputs + first * width, width, NULL, count, outputs);
    for (Size lane = 0; lane < count; lane += LANES)
        prepare_head(layout, outputs + lane, allowed ? allowed + lane : NULL);
    return outputs;
}

static void price_tile(const Prices *p, Size run, Size first, Size count, float *log_probs, float *entropies,
                       float *actions) {
    const float *outputs = load_prices(p, first, count, actions), *log_std = p->log_std + run * own_log_stds(p->layout);
    for (Size lane = 0; lane < count; lane += LANES) {
        store_some(log_probs + first + lane, count - lane,
                   log_prob_of(p->layout, outputs + lane, log_std, actions + lane));
        store_some(entropies + first + lane, count - lane, entropy_of(p->layout, outputs + lane, log_std));
    }
}

/* Either slope may be NULL. It adds to the run's `by_log_std`. */
static void differentiate_tile(const Prices *p, Size run, Size first, Size count, const float *by_log_probs,
                               const float *by_entropies, float *by_outputs, float *by_log_std, float *actions) {
    float *outputs = load_prices(p, first, count, actions);
    const Size width = outputs_of(p->layout->actor);
#define SLOPE(slopes) (slopes ? load_some(slopes + first + lane, count - lane) : splat(0))
    for (Size lane = 0; lane < count; lane += LANES)
        differentiate_head(p->layout, outputs + lane, p->log_std + run * own_log_stds(p->layout), actions + lane,
                           SLOPE(by_log_probs), SLOPE(by_entropies), first_lanes(count - lane), by_log_std);
#undef SLOPE
    scatter(outputs, width, count, by_outputs + first * width);
}
