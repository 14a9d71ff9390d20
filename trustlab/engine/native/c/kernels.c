/* What Python calls. kernels.py has checked every shape, and says what each function means. */
#include "moments.h"
#include "ppo.h"
#include "program.h"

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
} Acting;

static void act_on_tile(const Acting *a, const float *parameters, Size first, Size count, float *actions) {
    const Layout *layout = a->layout;
    const Size columns = action_columns(layout);
    const float *rows = a->observations + first * inputs_of(layout->actor), *log_std = parameters + layout->log_std;
    const float *allowed = gather_masks(layout, a->masks, first, NULL, count, actions + columns * TILE);
    float *outputs = infer(layout->actor, parameters + layout->actor->start, rows, count, actions + head_size(layout));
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

/* For one step of arrays [steps, runs, samples, ...].
 * A pack's actors overflow the cache, so each step starts with the run that the last one ended on. */
Status act(const Acting *a, int step) {
    float *tiles = allocate(head_size(a->layout) + activations_size(a->layout->actor));
    if (!tiles) return NO_MEMORY;
    for (Size turn = 0; turn < a->runs; turn++) {
        const Size run = step % 2 ? a->runs - 1 - turn : turn, first = (step * a->runs + run) * a->samples;
        for (Size at = 0; at < a->samples; at += TILE)
            act_on_tile(a, a->parameters + run * a->size, first + at, MIN(TILE, a->samples - at), tiles);
    }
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

Status take_observations(const Moments *moments) {
    for (Size run = 0; run < moments->runs; run++) merge_and_standardise(moments, run);
    return DONE;
}
