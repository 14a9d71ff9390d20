/* Forward and backward passes of a chain of layers, for losses that are computed elsewhere. */
#pragma once
#include "mlp.h"
#include "norms.h"

/* Samples go through the whole chain this many at a time. */
#define CHUNK 256

/* As layout.Chain. */
typedef struct {
    Size depth;
    Layer layers[];
} Chain;

/* `stride` is the distance between two runs' weights. */
typedef struct {
    const float *weights;
    Size stride, runs, samples;
    float *saved;
} Pass;

INLINE Size chain_inputs(const Chain *chain) { return chain->layers[0].inputs; }
INLINE Size chain_outputs(const Chain *chain) { return chain->layers[chain->depth - 1].outputs; }

/* What a normalisation saves for a sample between its inputs and its outputs: its scale, in room that keeps
 * rows aligned, and its standardised row, unless that can overwrite inputs which nothing reads again. */
INLINE int keeps_inputs(const Chain *chain, const Layer *layer) {
    return layer > chain->layers && layer[-1].activation;
}
INLINE Size between(const Chain *chain, const Layer *layer) {
    return layer->is_norm ? LANES + keeps_inputs(chain, layer) * pitch_of(layer->inputs) : 0;
}
INLINE Size standard_at(const Chain *chain, const Layer *layer, Size count) {
    return keeps_inputs(chain, layer) * count * (pitch_of(layer->inputs) + LANES);
}

/* A chunk's results are the rows of its inputs, then those of each layer's outputs. */
static Size saved_size(const Chain *chain, Size samples) {
    Size size = pitch_of(chain_inputs(chain));
    for (const Layer *layer = chain->layers; layer < chain->layers + chain->depth; layer++)
        size += between(chain, layer) + pitch_of(layer->outputs);
    return size * samples;
}

INLINE float *saved_at(const Chain *chain, const Pass *pass, Size run, Size sample) {
    return pass->saved + saved_size(chain, run * pass->samples + sample);
}

INLINE Size weights_size(const Chain *chain) {
    const Layer *last = chain->layers + chain->depth - 1;
    return last->start + (last->is_norm ? last->biased : last->inputs) * last->outputs + last->biased * last->outputs;
}

/* What the run after `run` will touch, if that fits in the near caches beside the present one's. */
static Ahead ahead_of(const Chain *chain, const Pass *pass, Size run, const float *gradients) {
    const Size size = weights_size(chain), saved = pass->saved ? saved_size(chain, pass->samples) : 0;
    if (++run == pass->runs || 2 * size + saved > 1 << 16) return (Ahead){.span = 3};
    const float *weights = pass->weights + run * pass->stride;
    const float *results = saved ? saved_at(chain, pass, run, 0) : weights;
    const float *gradient = gradients ? gradients + run * size : weights;
    return (Ahead){{weights, results, gradient}, {weights + size, results + saved, gradient + (gradients ? size : 0)}};
}

typedef struct {
    float *panel, *spare, *slopes, *below, *results;
} Scratch;

/* Returns whether there was memory. The caller frees `panel`. */
static int open_scratch(Scratch *scratch, const Chain *chain, Size samples) {
    const Size count = ROUND_UP(MIN(samples, CHUNK), 16);
    Size widest = chain_inputs(chain);
    for (Size at = 0; at < chain->depth; at++) widest = MAX(widest, chain->layers[at].outputs);
    const Size pitch = ROUND_UP(widest, 16) + 16, panel = MAX(pitch, count) * STRIP, rows = pitch * count;
    float *memory = allocate(2 * panel + 2 * rows + saved_size(chain, count));
    float *slopes = memory + 2 * panel;
    *scratch = (Scratch){memory, memory + panel, slopes, slopes + rows, slopes + 2 * rows};
    return memory != NULL;
}

static void forward_chunk(const Chain *chain, const float *weights, const float *inputs, Size count, float *x,
                          float *outputs, const Scratch *scratch, Ahead *ahead) {
    const Size features = chain_inputs(chain), columns = chain_outputs(chain);
    copy_rows(inputs, features, x, pitch_of(features), count, features, 1);
    for (const Layer *layer = chain->layers; layer < chain->layers + chain->depth; layer++) {
        float *scales = x + count * pitch_of(layer->inputs), *y = scales + count * between(chain, layer);
        float *standard = x + standard_at(chain, layer, count);
        if (layer->is_norm) norm_forward(layer, weights + layer->start, x, count, standard, scales, y, scratch->panel);
        else linear_forward(layer, weights + layer->start, x, count, y, scratch->panel, ahead);
        x = y;
    }
    copy_rows(x, pitch_of(columns), outputs, columns, count, columns, 0);
}

/* Adds to `gradient` and sets `by_inputs`, if they are there. It leaves `results` as they are. */
static void backward_chunk(const Chain *chain, const float *weights, const float *results, const float *by_outputs,
                           Size count, float *gradient, float *by_inputs, const Scratch *scratch, Ahead *ahead) {
    const Layer *last = chain->layers + chain->depth - 1;
    const Size pitch = pitch_of(last->outputs), features = chain_inputs(chain);
    const float *x = results + saved_size(chain, count) - count * pitch;
    float *slopes = scratch->slopes, *below = scratch->below;
    copy_rows(by_outputs, last->outputs, slopes, pitch, count, last->outputs, 1);
    for (Size row = 0; last->activation && row < count; row++)
        for (Size at = row * pitch; at < row * pitch + last->outputs; at += LANES)
            store(slopes + at, through(last->activation, load(slopes + at), load(x + at)));
    for (Size depth = chain->depth - 1; depth >= 0; depth--) {
        const Layer *layer = chain->layers + depth;
        const Size before = depth ? layer[-1].activation : NO_ACTIVATION;
        const float *own = weights + layer->start;
        float *by_own = gradient ? gradient + layer->start : NULL, *used = slopes;
        x -= count * (pitch_of(layer->inputs) + between(chain, layer));
        if (layer->is_norm) {
            norm_backward(layer, own, x, x + standard_at(chain, layer, count), x + count * pitch_of(layer->inputs),
                          before, slopes, count, by_own, below, scratch->panel);
        } else {
            if (gradient) linear_by_weights(layer, x, slopes, count, by_own, scratch->panel, scratch->spare, ahead);
            if (depth || by_inputs)
                linear_by_inputs(layer, own, x, before, slopes, count, below, scratch->panel, ahead);
        }
        slopes = below, below = used;
    }
    if (by_inputs) copy_rows(slopes, pitch_of(features), by_inputs, features, count, features, 0);
}

/* For the inputs' derivatives alone. Samples whose slopes are all zero, as under a minimum over several
 * networks, are left out if they are many. */
static void backward_to_inputs(const Chain *chain, const float *weights, const float *results,
                               const float *by_outputs, Size count, float *by_inputs, const Scratch *scratch,
                               Ahead *ahead) {
    const Size features = chain_inputs(chain), columns = chain_outputs(chain);
    Size live[CHUNK + 1], kept = 0;
    for (Size row = 0; row < count; row++) {
        int moves = 0;
        for (Size column = 0; column < columns; column++) moves |= by_outputs[row * columns + column] != 0;
        live[kept] = row, kept += moves;
    }
    if (4 * kept > 3 * count)
        return backward_chunk(chain, weights, results, by_outputs, count, NULL, by_inputs, scratch, ahead);
    const float *from = results;
    float *to = scratch->results;
#define KEEP(pitch, used)                                                                       \
    for (Size row = 0; row < kept; row++)                                                       \
        copy_rows(from + live[row] * (pitch), 0, to + row * (pitch), 0, 1, used, 1);            \
    from += count * (pitch), to += kept * (pitch);
    KEEP(pitch_of(features), features)
    for (const Layer *layer = chain->layers; layer < chain->layers + chain->depth; layer++) {
        if (layer->is_norm) {
            for (Size row = 0; row < kept; row++) to[row] = from[live[row]];
            from += count * LANES, to += kept * LANES;
            if (keeps_inputs(chain, layer)) { KEEP(pitch_of(layer->inputs), layer->inputs) }
        }
        KEEP(pitch_of(layer->outputs), layer->outputs)
    }
#undef KEEP
    /* The kept samples' results come first in `by_inputs`, and are then spread out from the end. */
    float *slopes = scratch->below;
    for (Size row = 0; row < kept; row++)
        for (Size column = 0; column < columns; column++)
            slopes[row * columns + column] = by_outputs[live[row] * columns + column];
    if (kept) backward_chunk(chain, weights, scratch->results, slopes, kept, NULL, by_inputs, scratch, ahead);
    for (Size row = count - 1; row >= 0; row--) {
        const int moves = kept && live[kept - 1] == row;
        kept -= moves;
        for (Size k = 0; k < features; k++) by_inputs[row * features + k] = moves ? by_inputs[kept * features + k] : 0;
    }
}
