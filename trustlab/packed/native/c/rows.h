/* Linear layers on rows: a row for each sample, as torch keeps them.
 * Every row is padded with zeros to whole vectors. Weights are as the caller has them, `W[in][out]`. */
#pragma once
#include "matrix.h"

enum { STRIP = BLOCK_VECTORS * LANES };

/* Rows a power of two apart would share a few sets of the cache. */
INLINE Size pitch_of(Size width) { return ROUND_UP(width, LANES) + (ROUND_UP(width, LANES) % 128 ? 0 : 16); }

INLINE int is_few(Size columns) { return 2 * columns <= LANES; }

INLINE void copy_rows(const float *from, Size from_pitch, float *to, Size to_pitch, Size rows, Size width,
                      const int padded) {
    for (Size row = 0; row < rows; row++, from += from_pitch, to += to_pitch)
        for (Size at = 0; at < width; at += LANES) {
            if (padded) store(to + at, load_some(from + at, width - at));
            else store_some(to + at, width - at, load(from + at));
        }
}

/* A panel is STRIP columns of a matrix, copied together so that they stay in the nearest cache. */
static void pack_panel(const float *matrix, Size pitch, Size depth, Size columns, float *panel) {
    if (columns < STRIP) return copy_rows(matrix, pitch, panel, STRIP, depth, columns, 1);
    for (Size k = 0; k < depth; k++)
        UNROLLED for (int at = 0; at < STRIP; at += LANES) store(panel + k * STRIP + at, load(matrix + k * pitch + at));
}

/* The same for the transpose of a matrix whose rows are `depth` long. It writes whole squares. */
static void pack_transposed(const float *matrix, Size depth, Size columns, float *panel) {
    for (Size column = 0; column < columns; column += LANES)
        for (Size k = 0; k < depth; k += LANES) {
            Vec square[LANES];
            UNROLLED for (int r = 0; r < LANES; r++)
                square[r] = column + r < columns ? load_some(matrix + (column + r) * depth + k, depth - k) : splat(0);
            transpose_square(square);
            UNROLLED for (int r = 0; r < LANES; r++) store(panel + (k + r) * STRIP + column, square[r]);
        }
}

/* out[row][column] = the dot product of rows[row] and few[column], whose rows are `pitch` long too. */
static void dot_few(const float *rows, Size count, Size width, const float *few, Size columns, float *out) {
    const Size pitch = pitch_of(width);
    for (Size row = 0; row < count; row += LANES) {
        Vec square[LANES] = {{0}};
        for (Size column = 0; column < columns; column++) {
            Vec sums[LANES];
            UNROLLED for (int r = 0; r < LANES; r++) sums[r] = splat(0);
            for (Size at = 0; at < width; at += LANES) {
                const Vec shared = load(few + column * pitch + at);
                UNROLLED for (int r = 0; r < LANES; r++)
                    sums[r] = mad(load(rows + MIN(row + r, count - 1) * pitch + at), shared, sums[r]);
            }
            square[column] = totals(sums);
        }
        transpose_square(square);
        for (Size r = 0; r < MIN(LANES, count - row); r++) store(out + (row + r) * LANES, square[r]);
    }
}

/* As layout.Layer. A layer's bias follows its weights; a normalisation has both or neither. */
typedef struct {
    Size is_norm, inputs, outputs, activation, biased, start;
    double eps;
} Layer;

static void linear_forward(const Layer *layer, const float *weights, const float *x, Size count, float *y,
                           float *panel, Ahead *ahead) {
    const Size inputs = layer->inputs, outputs = layer->outputs, pitch = pitch_of(inputs);
    const float *bias = weights + inputs * outputs;
    if (is_few(outputs)) {
        for (Size column = 0; column < outputs; column++) {
            store(panel + column * pitch + ROUND_UP(inputs, LANES) - LANES, splat(0));
            for (Size k = 0; k < inputs; k++) panel[column * pitch + k] = weights[k * outputs + column];
        }
        dot_few(x, count, inputs, panel, outputs, y);
        const Vec start = layer->biased ? load_some(bias, outputs) : splat(0);
        for (float *row = y; row < y + count * LANES; row += LANES)
            store(row, activated(layer->activation, load(row) + start));
        return;
    }
    for (Size at = 0; at < outputs; at += STRIP) {
        const Size columns = MIN(STRIP, outputs - at);
        float start[STRIP];
        Product product = {x, pitch, 1, weights + at, outputs, inputs, y + at, pitch_of(outputs),
                           ACTIVATED[layer->activation], NULL, layer->biased ? start : NULL, ahead};
        if (layer->biased) copy_rows(bias + at, 0, start, 0, 1, columns, 1);
        if (count > 2 * BLOCK_ROWS || columns % LANES) {
            pack_panel(weights + at, outputs, inputs, columns, panel);
            product.vectors = panel, product.vector_step = STRIP;
        }
        multiply(&product, count, vectors_for(columns));
    }
}

INLINE void add_some(float *to, Size count, Vec x) { store_some(to, count, load_some(to, count) + x); }

/* Adds the sum of `count` rows to `width` numbers. */
static void add_rows(const float *rows, Size pitch, Size count, Size width, float *sums) {
    for (Size at = 0; at < width; at += LANES) {
        Vec parts[4] = {{0}};
        Size row = 0;
        for (; row + 4 <= count; row += 4)
            UNROLLED for (int r = 0; r < 4; r++) parts[r] += load(rows + (row + r) * pitch + at);
        for (; row < count; row++) parts[0] += load(rows + row * pitch + at);
        add_some(sums + at, width - at, (parts[0] + parts[1]) + (parts[2] + parts[3]));
    }
}

/* Adds to the loss's derivatives by the weights, given those by the layer's sums. `spare` is as large as a panel. */
static void linear_by_weights(const Layer *layer, const float *x, const float *slopes, Size count, float *gradient,
                              float *panel, float *spare, Ahead *ahead) {
    const Size inputs = layer->inputs, outputs = layer->outputs, pitch = pitch_of(inputs);
    if (is_few(outputs)) {
        Product transposed = {slopes, 1, LANES, x, pitch, count, spare, pitch, SET};
        multiply(&transposed, outputs, vectors_for(inputs));
        for (Size column = 0; column < outputs; column++)
            for (Size k = 0; k < inputs; k++) gradient[k * outputs + column] += spare[column * pitch + k];
        if (layer->biased) add_rows(slopes, LANES, count, outputs, gradient + inputs * outputs);
        return;
    }
    for (Size at = 0; at < outputs; at += STRIP) {
        const Size columns = MIN(STRIP, outputs - at);
        pack_panel(slopes + at, pitch_of(outputs), count, ROUND_UP(columns, LANES), panel);
        Product product = {x, 1, pitch, panel, STRIP, count, gradient + at, outputs, ADD, .ahead = ahead};
        if (columns % LANES) product.out = spare, product.out_row = STRIP, product.finish = SET;
        multiply(&product, inputs, vectors_for(columns));
        for (Size k = 0; columns % LANES && k < inputs; k++)
            for (Size lane = 0; lane < columns; lane += LANES)
                add_some(gradient + k * outputs + at + lane, columns - lane, load(spare + k * STRIP + lane));
        if (layer->biased) add_rows(panel, STRIP, count, columns, gradient + inputs * outputs + at);
    }
}

/* The derivatives by the sums of the layer below, whose activation `before` gave `x`. */
static void linear_by_inputs(const Layer *layer, const float *weights, const float *x, Size before,
                             const float *slopes, Size count, float *below, float *panel, Ahead *ahead) {
    const Size inputs = layer->inputs, outputs = layer->outputs;
    if (is_few(inputs)) {
        copy_rows(weights, outputs, panel, pitch_of(outputs), inputs, outputs, 1);
        dot_few(slopes, count, outputs, panel, inputs, below);
        for (Size at = 0; before && at < count * LANES; at += LANES)
            store(below + at, through(before, load(below + at), load(x + at)));
        return;
    }
    for (Size at = 0; at < inputs; at += STRIP) {
        const Size columns = MIN(STRIP, inputs - at);
        pack_transposed(weights + at * outputs, outputs, columns, panel);
        Product product = {slopes, pitch_of(outputs), 1, panel, STRIP, outputs, below + at, pitch_of(inputs),
                           THROUGH[before], x + at, NULL, ahead};
        multiply(&product, count, vectors_for(columns));
    }
}
