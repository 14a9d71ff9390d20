/* PPO's update: every minibatch step of one run, then those of the next, so that a run stays in cache. */
#pragma once
#include "adam.h"
#include "heads.h"
#include "minibatches.h"

/* As in arguments.py. Choices are passed as floats. */
typedef struct {
    const float *observations, *actions, *log_probs, *advantages, *returns, *policy_weights, *value_weights;
    const float *values;
    const uint8_t *masks;
} Samples;

typedef struct {
    double actor_lr, critic_lr, clip, value_weight, entropy_weight, max_grad_norm, adam_eps;
    double beta_1, beta_2, value_clip, target_kl;
} Hyper;

enum { POLICY_LOSS, VALUE_LOSS, ENTROPY, APPROX_KL, CLIP_FRACTION, LOSSES };

/* One run's update. The workspace holds the actor, the log std and the critic, in that order. */
typedef struct {
    const Layout *layout;
    const Samples *samples;
    const Hyper *hyper;
    Workspace work;
    Size log_std_at, critic_at;
    float *actions;       /* A tile, followed by one for the masks. */
    Size offset;          /* Of the run's first sample. */
    float share;          /* Of one sample in the minibatch's mean. */
    float centre, scale;  /* Of the minibatch's advantages. */
    Vec losses[LOSSES];
    Vec divergence;       /* The minibatch's approximate KL. */
} Update;

static void standardise(Update *u, const Size *chosen, Size count) {
    u->centre = 0, u->scale = 1;
    if (count < 2) return;
    const float *advantages = u->samples->advantages + u->offset;
    const double origin = advantages[chosen[0]];
    double sum = 0, squares = 0;
    for (Size sample = 0; sample < count; sample++) {
        const double distance = advantages[chosen[sample]] - origin;
        sum += distance, squares += distance * distance;
    }
    u->centre = origin + sum / count;
    u->scale = 1 / (sqrt(fabs(squares - sum * sum / count) / (count - 1)) + 1e-8);
}

INLINE void record(Update *u, int loss, Ints live, Vec values) { u->losses[loss] += u->share * only(live, values); }

/* Replaces the actor's outputs with the derivatives of the clipped surrogate and the entropy bonus. */
static void policy_loss(Update *u, float *outputs, const Size *chosen, Size count) {
    const Layout *layout = u->layout;
    const Size columns = action_columns(layout);
    const float *log_std = u->work.weights + u->log_std_at, clip = u->hyper->clip;
    const float entropy_weight = u->hyper->entropy_weight;
    float old_log_probs[TILE], advantages[TILE], weights[TILE];
    gather(u->samples->actions + u->offset * columns, columns, chosen, count, u->actions);
    gather(u->samples->log_probs + u->offset, 1, chosen, count, old_log_probs);
    gather(u->samples->advantages + u->offset, 1, chosen, count, advantages);
    gather_weights(u->samples->policy_weights, u->offset, chosen, count, weights);
    const float *allowed =
        gather_masks(layout, u->samples->masks, u->offset, chosen, count, u->actions + columns * TILE);
    for (Size lane = 0; lane < count; lane += LANES)
        prepare_head(layout, outputs + lane, allowed ? allowed + lane : NULL);
    for (Size lane = 0; lane < count; lane += LANES) {
        const Ints live = first_lanes(count - lane);
        Vec log_ratio = log_prob_of(layout, outputs + lane, log_std, u->actions + lane) - load(old_log_probs + lane);
        Vec ratio = vector_exp(log_ratio);
        Vec advantage = (load(advantages + lane) - u->centre) * u->scale, weight = load(weights + lane);
        Vec plain = -advantage * ratio, clipped = -advantage * clamp(ratio, 1 - clip, 1 + clip);
        record(u, POLICY_LOSS, live, weight * at_least(plain, clipped));
        record(u, APPROX_KL, live, ratio - 1 - log_ratio);
        u->divergence += only(live, ratio - 1 - log_ratio);
        record(u, CLIP_FRACTION, live, indicator(magnitude(ratio - 1) > clip));
        /* A product rather than a choice, so that a NaN reaches the parameters. */
        Vec by_log_prob = u->share * weight * plain * indicator(plain >= clipped);
        Vec entropy = differentiate_head(layout, outputs + lane, log_std, u->actions + lane, by_log_prob,
                                         splat(-entropy_weight * u->share), live,
                                         u->work.gradient + u->log_std_at);
        record(u, ENTROPY, live, entropy);
    }
}

/* Replaces the critic's values with the derivatives of their loss. */
static void value_loss(Update *u, float *values, const Size *chosen, Size count) {
    const float value_weight = u->hyper->value_weight, clip = u->hyper->value_clip;
    float returns[TILE], weights[TILE], old[TILE];
    if (!isinf(clip)) gather(u->samples->values + u->offset, 1, chosen, count, old);
    gather(u->samples->returns + u->offset, 1, chosen, count, returns);
    gather_weights(u->samples->value_weights, u->offset, chosen, count, weights);
    for (Size lane = 0; lane < count; lane += LANES) {
        const Ints live = first_lanes(count - lane);
        Vec error = load(values + lane) - load(returns + lane), moves = splat(1);
        if (!isinf(clip)) { /* The larger of two errors counts, and a clipped value has no derivative. */
            const Vec move = load(values + lane) - load(old + lane);
            const Vec clipped = load(old + lane) + clamp(move, -clip, clip) - load(returns + lane);
            const Ints plain = (magnitude(move) <= clip) | (magnitude(error) >= magnitude(clipped));
            error = choose(plain, error, clipped), moves = indicator(plain);
        }
        const Vec weighted = load(weights + lane) * error;
        record(u, VALUE_LOSS, live, 0.5f * weighted * error);
        store(values + lane, only(live, value_weight * u->share * weighted * moves));
    }
}

static void ppo_gradient(Update *u, const Size *chosen, Size size) {
    const Workspace *work = &u->work;
    const Mlp *actor = u->layout->actor, *critic = u->layout->critic;
    const Size features = inputs_of(actor);
    u->share = 1.0f / size, u->divergence = splat(0);
    standardise(u, chosen, size);
    for (Size at = u->log_std_at; at < u->critic_at; at += LANES) store(work->gradient + at, splat(0));
    for (Size at = 0; at < size; at += TILE) {
        const Size count = MIN(TILE, size - at);
        const Finish finish = at ? ADD : SET;
        gather(u->samples->observations + u->offset * features, features, chosen + at, count, work->activations);

        float *outputs = forward_tile(actor, work->weights, PADDED, work->activations, count);
        policy_loss(u, outputs, chosen + at, count);
        backward_tile(actor, work->weights, outputs, count, work->gradient, finish, work->transposed);

        const float *weights = work->weights + u->critic_at;
        float *values = forward_tile(critic, weights, PADDED, work->activations, count);
        value_loss(u, values, chosen + at, count);
        backward_tile(critic, weights, values, count, work->gradient + u->critic_at, finish, work->transposed);
    }
}

static void exchange_run(const Update *u, const Adam *adam, Size run, Direction direction) {
    const Layout *layout = u->layout;
    exchange_mlp(adam, run, layout->actor, &u->work, 0, direction);
    exchange_mlp(adam, run, layout->critic, &u->work, u->critic_at, direction);
    if (own_log_stds(layout))
        exchange_rows(adam, run * adam->size + layout->log_std, &u->work, u->log_std_at, 1, layout->dimensions,
                      layout->dimensions, direction);
}

INLINE void step_span(const Workspace *work, Size from, Size to, float factor, float lr, const Tuning *tuning,
                      Size step) {
    adam_step(work->weights + from, work->first + from, work->second + from, work->gradient + from, to - from,
              factor, lr, tuning, step);
}

static void update_run(Update *u, const Adam *adam, const Schedule *schedule, Size run, uint8_t *stopped,
                       float *losses) {
    const Hyper *hyper = u->hyper;
    const Tuning tuning = {hyper->beta_1, hyper->beta_2, hyper->adam_eps, hyper->max_grad_norm};
    u->offset = run * schedule->samples;
    memset(u->losses, 0, sizeof u->losses);
    exchange_run(u, adam, run, IN);
    Size seen = 0;
    for (Size step = schedule->first; step < schedule->last && !*stopped; step++) {
        Size size;
        const Size *chosen = minibatch_of(schedule, run, step, &size);
        ppo_gradient(u, chosen, size);
        seen++;
        if ((*stopped = u->share * total(u->divergence) > 1.5 * hyper->target_kl)) break;
        const Size number = ++adam->steps[run];
        Vec squares[4] = {{0}};
        add_squares(squares, u->work.gradient, u->work.size);
        const float factor = clipping_factor(squares, tuning.max_grad_norm);
        step_span(&u->work, u->critic_at, u->work.size, factor, hyper->critic_lr, &tuning, number);
        step_span(&u->work, 0, u->critic_at, factor, hyper->actor_lr, &tuning, number);
    }
    exchange_run(u, adam, run, OUT);
    for (int loss = 0; loss < LOSSES; loss++)
        losses[loss * schedule->runs + run] = total(u->losses[loss]) / MAX(seen, 1);
}
