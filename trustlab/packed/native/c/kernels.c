/* What Python calls. kernels.py has checked every shape, and says what each function means. */
#include "chain.h"
#include "moments.h"
#include "ppo.h"
#include "prices.h"
#include "segments.h"

typedef enum { DONE, NO_MEMORY, BAD_ORDER } Status;

const char *instructions(void) { return INSTRUCTIONS; }

/* `input_stride` is the distance between two runs' inputs: 0 if they share them. */
Status forward(const Mlp *mlp, const float *parameters, Size runs, Size size, const float *inputs,
               Size input_stride, Size samples, float *outputs) {
    float *activations = allocate(activations_size(mlp));
    if (!activations) return NO_MEMORY;
    const Size features = inputs_of(mlp), columns = outputs_of(mlp);
    for (Size run = 0; run < runs; run++)
        for (Size at = 0; at < samples; at += TILE) {
            const Size count = MIN(TILE, samples - at);
            const float *rows = inputs + run * input_stride + at * features;
            const float *tile = infer(mlp, parameters + run * size + mlp->start, rows, count, activations);
            scatter(tile, columns, count, outputs + (run * samples + at) * columns);
        }
    free(activations);
    return DONE;
}

/* `given` holds noise if `drawn` is there to take the actions (integers if all are choices), and otherwise actions. */
typedef struct {
    const Layout *layout;
    const float *parameters;
    Size runs, size, samples;
    const float *observations, *given;
    const uint8_t *masks;
    void *drawn;
    float *log_probs;
    Size backwards;
    Size outputs_given; /* Then `observations` are the actor's outputs, and `parameters` the log stds. */
} Acting;

static void act_on_tile(const Acting *a, const float *parameters, Size first, Size count, float *actions) {
    const Layout *layout = a->layout;
    const Size columns = action_columns(layout);
    const Size width = a->outputs_given ? outputs_of(layout->actor) : inputs_of(layout->actor);
    const float *rows = a->observations + first * width;
    const float *log_std = a->outputs_given ? parameters : parameters + layout->log_std;
    const float *allowed = gather_masks(layout, a->masks, first, NULL, count, actions + columns * TILE);
    float *outputs = actions + head_size(layout);
    if (a->outputs_given) gather(rows, width, NULL, count, outputs);
    else outputs = infer(layout->actor, parameters + layout->actor->start, rows, count, outputs);
    float log_probs[TILE];
    gather(a->given + first * columns, columns, NULL, count, actions);
    for (Size lane = 0; lane < count; lane += LANES) {
        const float *own = allowed ? allowed + lane : NULL;
        prepare_head(layout, outputs + lane, own);
        if (a->drawn) draw(layout, outputs + lane, log_std, own, actions + lane);
        store(log_probs + lane, log_prob_of(layout, outputs + lane, log_std, actions + lane));
    }
    scatter(log_probs, 1, count, a->log_probs + first);
    if (a->drawn && !layout->dimensions)
        for (Size sample = 0; sample < count; sample++)
            for (Size column = 0; column < columns; column++)
                ((Size *)a->drawn)[(first + sample) * columns + column] = actions[column * TILE + sample];
    else if (a->drawn) scatter(actions, columns, count, (float *)a->drawn + first * columns);
}

/* A pack's actors overflow the cache, so each call starts with the run that the last one ended on. */
Status act(Acting *a) {
    float *tiles = allocate(head_size(a->layout) + activations_size(a->layout->actor));
    if (!tiles) return NO_MEMORY;
    for (Size turn = 0; turn < a->runs; turn++) {
        const Size run = a->backwards ? a->runs - 1 - turn : turn;
        for (Size at = 0; at < a->samples; at += TILE)
            act_on_tile(a, a->parameters + run * a->size, run * a->samples + at, MIN(TILE, a->samples - at), tiles);
    }
    a->backwards = !a->backwards;
    free(tiles);
    return DONE;
}

/* `discounts` is [runs, 2]: gamma and lambda. */
Status gae(const float *rewards, const float *values, const float *successor_values, const uint8_t *terminated,
           const uint8_t *truncated, const float *discounts, Size runs, Size steps, Size copies,
           float *restrict advantages, float *restrict returns) {
    for (Size run = 0; run < runs; run++) {
        const float gamma = discounts[2 * run], decay = gamma * discounts[2 * run + 1];
        const Size end = (run + 1) * steps * copies;
        for (Size at = end - 1; at >= run * steps * copies; at--) {
            float advantage = rewards[at] + (terminated[at] ? 0 : gamma * successor_values[at]) - values[at];
            if (at + copies < end && !(terminated[at] | truncated[at])) advantage += decay * advantages[at + copies];
            advantages[at] = advantage;
            returns[at] = advantage + values[at];
        }
    }
    return DONE;
}

/* `stopped` is [runs], and `losses` [LOSSES, runs]. */
Status ppo_update(const Layout *layout, const Adam *adam, const Samples *samples, const Schedule *schedule,
                  const Hyper *hypers, uint8_t *stopped, float *losses) {
    if (!stays_in_range(schedule)) return BAD_ORDER;
    const Mlp *actor = layout->actor, *critic = layout->critic;
    Update update = {.layout = layout, .samples = samples, .log_std_at = mlp_size(actor, PADDED)};
    update.critic_at = update.log_std_at + ROUND_UP(own_log_stds(layout), LANES);
    const Size activations = MAX(activations_size(actor), activations_size(critic));
    if (!open_workspace(&update.work, update.critic_at + mlp_size(critic, PADDED),
                        activations + head_size(layout),
                        MAX(transposed_size(actor), transposed_size(critic))))
        return NO_MEMORY;
    update.actions = update.work.activations + activations;
    const unsigned before = flush_subnormals();
    for (Size run = 0; run < schedule->runs; run++) {
        update.hyper = hypers + run;
        update_run(&update, adam, schedule, run, stopped + run, losses);
    }
    restore_subnormals(before);
    free(update.work.weights);
    return DONE;
}

Status price(const Prices *p, float *log_probs, float *entropies) {
    float *tiles = allocate(prices_size(p->layout));
    if (!tiles) return NO_MEMORY;
    for (Size run = 0; run < p->runs; run++)
        for (Size at = 0; at < p->samples; at += TILE)
            price_tile(p, run, run * p->samples + at, MIN(TILE, p->samples - at), log_probs, entropies, tiles);
    free(tiles);
    return DONE;
}

/* `by_log_std` is [runs, own log stds], and starts at zero. */
Status price_backward(const Prices *p, const float *by_log_probs, const float *by_entropies, float *by_outputs,
                      float *by_log_std) {
    float *tiles = allocate(prices_size(p->layout));
    if (!tiles) return NO_MEMORY;
    for (Size run = 0; run < p->runs; run++)
        for (Size at = 0; at < p->samples; at += TILE)
            differentiate_tile(p, run, run * p->samples + at, MIN(TILE, p->samples - at), by_log_probs, by_entropies,
                               by_outputs, by_log_std + run * own_log_stds(p->layout), tiles);
    free(tiles);
    return DONE;
}

/* Has one of NumPy's own functions fill each run's `count` numbers from its generator. */
Status draw_each(void (*fill)(void *, Size, float *), void *const *generators, Size runs, Size count, float *out) {
    for (Size run = 0; run < runs; run++) fill(generators[run], count, out + run * count);
    return DONE;
}

Status take_observations(const Moments *moments) {
    for (Size run = 0; run < moments->runs; run++) merge_and_standardise(moments, run);
    return DONE;
}

/* For one sample. */
Size chain_saved_size(const Chain *chain) { return saved_size(chain, 1); }

/* `pass->saved` takes what chain_backward() needs, and is NULL if that won't be called. */
Status chain_forward(const Chain *chain, const Pass *pass, const float *inputs, Size input_stride, float *outputs) {
    Scratch scratch;
    if (!open_scratch(&scratch, chain, pass->samples)) return NO_MEMORY;
    const unsigned before = flush_subnormals();
    for (Size run = 0; run < pass->runs; run++) {
        Ahead ahead = ahead_of(chain, pass, run, NULL);
        for (Size at = 0; at < pass->samples; at += CHUNK)
            forward_chunk(chain, pass->weights + run * pass->stride,
                          inputs + run * input_stride + at * chain_inputs(chain), MIN(CHUNK, pass->samples - at),
                          pass->saved ? saved_at(chain, pass, run, at) : scratch.results,
                          outputs + (run * pass->samples + at) * chain_outputs(chain), &scratch, &ahead);
    }
    restore_subnormals(before);
    free(scratch.panel);
    return DONE;
}

/* Either of `by_weights`, [runs, size], and `by_inputs` may be NULL. */
Status chain_backward(const Chain *chain, const Pass *pass, const float *by_outputs, float *by_weights, Size size,
                      float *by_inputs) {
    Scratch scratch;
    if (!open_scratch(&scratch, chain, pass->samples)) return NO_MEMORY;
    const unsigned before = flush_subnormals();
    for (Size run = 0; run < pass->runs; run++) {
        Ahead ahead = ahead_of(chain, pass, run, by_weights);
        if (by_weights) memset(by_weights + run * size, 0, size * sizeof(float));
        for (Size at = 0; at < pass->samples; at += CHUNK) {
            const Size first = run * pass->samples + at, count = MIN(CHUNK, pass->samples - at);
            const float *weights = pass->weights + run * pass->stride, *results = saved_at(chain, pass, run, at);
            const float *slopes = by_outputs + first * chain_outputs(chain);
            float *below = by_inputs ? by_inputs + first * chain_inputs(chain) : NULL;
            if (by_weights)
                backward_chunk(chain, weights, results, slopes, count, by_weights + run * size, below, &scratch,
                               &ahead);
            else if (below) backward_to_inputs(chain, weights, results, slopes, count, below, &scratch, &ahead);
        }
    }
    restore_subnormals(before);
    free(scratch.panel);
    return DONE;
}

/* A run whose `steps` is 0 is left alone. */
Status adam_segments(const Segment *segments, Size count, Size runs, const Size *steps, const Tuning *tunings) {
    const unsigned before = flush_subnormals();
    for (Size run = 0; run < runs; run++)
        if (steps[run]) step_segments(segments, count, run, steps[run], tunings + run);
    restore_subnormals(before);
    return DONE;
}

Status track(float *target, Size target_stride, const float *source, Size source_stride, Size runs, Size size,
             const float *shares) {
    for (Size run = 0; run < runs; run++)
        track_run(target + run * target_stride, source + run * source_stride, size, shares[run]);
    return DONE;
}
