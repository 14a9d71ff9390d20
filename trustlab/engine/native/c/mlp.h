/* Forward and backward passes of an MLP over one tile.
 * A layer's bias follows its weights, so it is treated as the weights of one more input that is always 1. */
#pragma once
#include <stdlib.h>

#include "matrix.h"

/* As layout.Mlp. `depth` counts layers, so there is one more width. */
typedef struct {
    Size start, activation, depth, widths[];
} Mlp;

INLINE Size inputs_of(const Mlp *mlp) { return mlp->widths[0]; }
INLINE Size outputs_of(const Mlp *mlp) { return mlp->widths[mlp->depth]; }

/* Weights are either packed, as the caller has them, or padded so that layers and wide rows start on a vector. */
typedef enum { PACKED, PADDED } Spacing;

INLINE int is_narrow(Size outputs) { return 2 * outputs < LANES; }

INLINE Size row_stride(Size outputs, Spacing spacing) {
    return spacing == PADDED && !is_narrow(outputs) ? ROUND_UP(outputs, LANES) : outputs;
}

INLINE Size layer_size(const Mlp *mlp, Size layer, Spacing spacing) {
    Size size = (mlp->widths[layer] + 1) * row_stride(mlp->widths[layer + 1], spacing);
    return spacing == PADDED ? ROUND_UP(size, LANES) : size;
}

static Size mlp_size(const Mlp *mlp, Spacing spacing) {
    Size size = 0;
    for (Size layer = 0; layer < mlp->depth; layer++) size += layer_size(mlp, layer, spacing);
    return size;
}

INLINE Size tile_size(Size width) { return (width + 1) * TILE; } /* With the row of ones. */
INLINE Size row_size(Size width) { return ROUND_UP(width + 1, LANES); }

/* One tile for each width in turn, then room for what dot_rows() reads past them and for forward_row(). */
static Size activations_size(const Mlp *mlp) {
    Size size = LANES * TILE;
    for (Size layer = 0; layer <= mlp->depth; layer++)
        size += tile_size(mlp->widths[layer]) + row_size(mlp->widths[layer]);
    return size;
}

/* Room for transpose_tile() of any layer. */
static Size transposed_size(const Mlp *mlp) {
    Size widest = 0;
    for (Size layer = 1; layer <= mlp->depth; layer++) widest = MAX(widest, mlp->widths[layer]);
    return ROUND_UP(widest, LANES) * TILE;
}

static float *allocate(Size floats) { return aligned_alloc(64, ROUND_UP(floats * sizeof(float), 64)); }

/* From the inputs at the start of `tile`, fills the tiles after it, and returns that of the outputs. */
static float *forward_tile(const Mlp *mlp, const float *weights, Spacing spacing, float *tile, Size count) {
    for (Size layer = 0; layer < mlp->depth; layer++) {
        const Size inputs = mlp->widths[layer], outputs = mlp->widths[layer + 1];
        for (Size lane = 0; lane < count; lane += LANES) store(tile + inputs * TILE + lane, splat(1));
        float *next = tile + tile_size(inputs);
        Product product = {weights, 1, row_stride(outputs, spacing), tile, TILE, inputs + 1,
                           next, TILE, layer + 1 < mlp->depth ? ACTIVATED[mlp->activation] : SET};
        multiply(&product, outputs, vectors_for(count));
        weights += layer_size(mlp, layer, spacing);
        tile = next;
    }
    return tile;
}

/* A row times the columns that are left after a matrix's whole vectors. The lanes past them hold nothing useful. */
static Vec last_columns(const float *row, Size rows, const float *matrix, Size columns) {
    Vec sum = splat(0);
    for (Size k = 0, at = columns / LANES * LANES; k < rows; k++, at += columns) {
        Vec part = splat(0);
        if (at + LANES <= rows * columns) part = load(matrix + at);
        else
            for (Size lane = 0; lane < columns % LANES; lane++)
                part = choose(first_lanes(lane), part, splat(matrix[at + lane]));
        sum = mad(splat(row[k]), part, sum);
    }
    return sum;
}

/* A row times 8 vectors of columns: enough sums to keep the multipliers busy, and weights read in order. */
INLINE void eight_vectors(const float *row, Size rows, const float *matrix, Size columns, float *out) {
    Vec sums[8] = {{0}};
    for (Size k = 0; k < rows; k++)
        UNROLLED for (int v = 0; v < 8; v++)
            sums[v] = mad(splat(row[k]), load(matrix + k * columns + v * LANES), sums[v]);
    UNROLLED for (int v = 0; v < 8; v++) store(out + v * LANES, sums[v]);
}

/* The same bits as forward_tile() for one sample, with a lane for each output. Its result is in `scratch`. */
static const float *forward_row(const Mlp *mlp, const float *weights, const float *input, float *scratch) {
    memcpy(scratch, input, inputs_of(mlp) * sizeof(float));
    for (Size layer = 0; layer < mlp->depth; layer++) {
        const Size inputs = mlp->widths[layer], outputs = mlp->widths[layer + 1], whole = outputs / LANES;
        float *next = scratch + row_size(inputs);
        scratch[inputs] = 1;
        Size done = 0;
        for (; done + 8 <= whole; done += 8)
            eight_vectors(scratch, inputs + 1, weights + done * LANES, outputs, next + done * LANES);
        Product product = {scratch, 0, 1, weights + done * LANES, outputs, inputs + 1, next + done * LANES, 0, SET};
        multiply(&product, 1, whole - done);
        if (outputs % LANES) store(next + whole * LANES, last_columns(scratch, inputs + 1, weights, outputs));
        if (layer + 1 < mlp->depth)
            for (Size lane = 0; lane < outputs; lane += LANES)
                store(next + lane, activated(mlp->activation, load(next + lane)));
        weights += layer_size(mlp, layer, PACKED);
        scratch = next;
    }
    return scratch;
}

/* The tile of outputs for `count` rows of inputs, from packed weights. */
static float *infer(const Mlp *mlp, const float *weights, const float *inputs, Size count, float *activations) {
    if (count > 2) {
        gather(inputs, inputs_of(mlp), NULL, count, activations);
        return forward_tile(mlp, weights, PACKED, activations, count);
    }
    const Size outputs = outputs_of(mlp);
    for (Size output = 0; output < outputs; output++) store(activations + output * TILE, splat(0));
    for (Size sample = 0; sample < count; sample++) {
        const float *row = forward_row(mlp, weights, inputs + sample * inputs_of(mlp), activations + outputs * TILE);
        for (Size output = 0; output < outputs; output++) activations[output * TILE + sample] = row[output];
    }
    return activations;
}

/* Follows forward_tile() on padded weights, once `slopes`, the tile that it returned, holds the loss's
 * derivatives (zero past `count`). Sets or adds to `gradient`, and uses up every tile but the inputs'. */
static void backward_tile(const Mlp *mlp, const float *weights, float *slopes, Size count, float *gradient,
                          Finish finish, float *transposed) {
    Size at = mlp_size(mlp, PADDED);
    for (Size layer = mlp->depth - 1; layer >= 0; layer--) {
        const Size inputs = mlp->widths[layer], outputs = mlp->widths[layer + 1];
        const Size stride = row_stride(outputs, PADDED);
        float *below = slopes - tile_size(inputs);
        at -= layer_size(mlp, layer, PADDED);
        if (is_narrow(outputs)) {
            dot_rows(below, inputs + 1, slopes, outputs, count, gradient + at, finish);
        } else {
            transpose_tile(slopes, outputs, count, transposed);
            Product to_weights = {below, TILE, 1, transposed, stride, count, gradient + at, stride, finish};
            multiply(&to_weights, inputs + 1, stride / LANES);
        }
        if (layer > 0) {
            Product to_inputs = {weights + at, stride, 1, slopes, TILE, outputs, below, TILE,
                                 THROUGH[mlp->activation], below};
            multiply(&to_inputs, inputs, vectors_for(count));
        }
        slopes = below;
    }
}
