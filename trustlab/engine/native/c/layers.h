/* Matrix products and layer normalisation, on floats as torch lays them out. */
#pragma once
#include "instruction.h"
#include "matrix.h"

enum { STRIP = BLOCK_VECTORS * LANES };

/* Copies whole vectors of a matrix's columns together, so that they stay in the nearest cache. */
static void pack_panel(const float *matrix, Size row, Size column, Size depth, Size columns, float *panel) {
    for (Size at = 0; at < columns; at += LANES)
        if (column == 1)
            for (Size k = 0; k < depth; k++) store(panel + k * STRIP + at, load(matrix + k * row + at));
        else
            for (Size k = 0; k < depth; k += LANES) {
                Vec square[LANES];
                UNROLLED for (int r = 0; r < LANES; r++) square[r] = load_some(matrix + (at + r) * column + k, depth - k);
                transpose_square(square);
                UNROLLED for (int r = 0; r < LANES; r++) store(panel + (k + r) * STRIP + at, square[r]);
            }
}

/* out = finish(left @ right + bias), for at least LANES columns. One of the strides of `right` is 1.
 * The operands are out, a panel, left, right, the bias, and an activation's results. */
static void product(const Instruction *in, char **at) {
    const Size rows = in->shape[0], columns = in->shape[1], depth = in->shape[2];
    const int32_t *left = in->operands[2].strides, *right = in->operands[3].strides;
    float *out = (float *)at[0], *panel = (float *)at[1];
    const float *bias = (const float *)at[4], *results = (const float *)at[5];
    for (Size done = 0, width; done < columns; done += width) {
        /* The last strip ends at the last column, so it may do a few again. */
        width = MIN(MIN(STRIP, ROUND_UP(columns - done, LANES)), columns / LANES * LANES);
        const Size first = MIN(done, columns - width);
        Product p = {(const float *)at[2], left[0], left[1], (const float *)at[3] + first * right[1], right[0], depth,
                     out + first, columns, in->function, results ? results + first : NULL, bias ? bias + first : NULL};
        if (right[1] != 1 || rows > 2 * BLOCK_ROWS) {
            pack_panel(p.vectors, right[0], right[1], depth, width, panel);
            p.vectors = panel, p.vector_step = STRIP;
        }
        multiply(&p, rows, width / LANES);
    }
}

/* out[few][many] = the dot products of the rows of two matrices. The operands are out, few and many. */
static void dot_products(const Instruction *in, char **at) {
    const Size few = in->shape[0], many = in->shape[1], depth = in->shape[2];
    const int32_t *out = in->operands[0].strides;
    for (Size first = 0; first < many; first += LANES) {
        const float *rows[LANES];
        UNROLLED for (int r = 0; r < LANES; r++)
            rows[r] = (const float *)at[2] + MIN(first + r, many - 1) * in->operands[2].strides[0];
        for (Size row = 0; row < few; row++) {
            const float *shared = (const float *)at[1] + row * in->operands[1].strides[0];
            Vec sums[LANES] = {{0}};
            Size k = 0;
#define STEP(n) UNROLLED for (int r = 0; r < LANES; r++) \
    sums[r] = mad(load_some(rows[r] + k, n), load_some(shared + k, n), sums[r]);
            for (; k + LANES <= depth; k += LANES) STEP(LANES)
            if (k < depth) STEP(depth - k)
#undef STEP
            const Vec dots = totals(sums);
            float *to = (float *)at[0] + row * out[0] + first * out[1];
            if (out[1] == 1) store_some(to, many - first, dots);
            else for (Size r = 0; r < MIN(LANES, many - first); r++) to[r * out[1]] = dots[r];
        }
    }
}

/* A normalisation takes LANES rows at a time, so that their sums are totalled together. */
#define EACH_OF_ROWS for (Size r = 0, row = first * width; r < MIN(LANES, count - first); r++, row += width)
/* Runs its argument with `k` on each vector of a row, of which `n` lanes are in the row. */
#define ALONG_ROW(...)                                                              \
    {                                                                               \
        Size k = 0;                                                                 \
        for (const Size n = LANES; k + LANES <= width; k += LANES) { __VA_ARGS__ }  \
        if (k < width) { const Size n = width - k; __VA_ARGS__ }                    \
    }
#define GET(array) load_some(array + k, n)

/* The operands are y, the rows' means and inverse deviations, x, the gains, the biases, and epsilon. */
static void layer_norm(const Instruction *in, char **at) {
    const Size count = in->shape[0], width = in->shape[1];
    float *y = (float *)at[0], *means = (float *)at[1], *scales = (float *)at[2];
    const float *x = (const float *)at[3], *gains = (const float *)at[4], *biases = (const float *)at[5];
    for (Size first = 0; first < count; first += LANES) {
        Vec sums[LANES] = {{0}};
        EACH_OF_ROWS {
            Vec sum = splat(0);
            ALONG_ROW(sum += GET(x + row);)
            sums[r] = sum;
        }
        store_some(means + first, count - first, totals(sums) / (float)width);
        EACH_OF_ROWS {
            Vec sum = splat(0), mean = splat(means[first + r]);
            ALONG_ROW(const Vec gap = only(first_lanes(n), GET(x + row) - mean); sum = mad(gap, gap, sum);)
            sums[r] = sum;
        }
        store_some(scales + first, count - first, 1 / exact_root(totals(sums) / (float)width + *(float *)at[6]));
        EACH_OF_ROWS {
            const Vec mean = splat(means[first + r]), scale = splat(scales[first + r]);
#define NORMALISE(activation) ALONG_ROW(store_some( \
    y + row + k, n, activated(activation, mad((GET(x + row) - mean) * scale, GET(gains), GET(biases))));)
            if (in->function == RELU) NORMALISE(RELU_ACTIVATION)
            else if (in->function == TANH) NORMALISE(TANH_ACTIVATION)
            else NORMALISE(NO_ACTIVATION)
#undef NORMALISE
        }
    }
}

/* The operands are the derivatives by x, the gains and the biases; then those by y, x, its two moments, the gains. */
static void layer_norm_backward(const Instruction *in, char **at) {
    const Size count = in->shape[0], width = in->shape[1];
    float *below = (float *)at[0], *by_gains = (float *)at[1], *by_biases = (float *)at[2];
    const float *slopes = (const float *)at[3], *x = (const float *)at[4], *gains = (const float *)at[7];
    const float *means = (const float *)at[5], *scales = (const float *)at[6];
    memset(by_gains, 0, width * sizeof(float)), memset(by_biases, 0, width * sizeof(float));
    for (Size first = 0; first < count; first += LANES) {
        Vec plain[LANES] = {{0}}, weighted[LANES] = {{0}};
        float shifts[LANES], tilts[LANES];
        EACH_OF_ROWS {
            const Vec mean = splat(means[first + r]), scale = splat(scales[first + r]);
            Vec sum = splat(0), moment = splat(0);
            ALONG_ROW(const Vec slope = GET(slopes + row), gain = GET(gains);
                      const Vec product = slope * ((GET(x + row) - mean) * scale);
                      store_some(by_gains + k, n, GET(by_gains) + product);
                      store_some(by_biases + k, n, GET(by_biases) + slope);
                      sum = mad(slope, gain, sum); moment = mad(product, gain, moment);)
            plain[r] = sum, weighted[r] = moment;
        }
        store(shifts, totals(plain) / (float)-width), store(tilts, totals(weighted) / (float)-width);
        EACH_OF_ROWS {
            const Vec mean = splat(means[first + r]), scale = splat(scales[first + r]);
            const Vec shift = splat(shifts[r]), tilt = tilts[r] * scale;
            ALONG_ROW(const Vec pull = mad(GET(x + row) - mean, tilt, shift);
                      store_some(below + row + k, n, scale * mad(GET(slopes + row), GET(gains), pull));)
        }
    }
}
#undef EACH_OF_ROWS
#undef ALONG_ROW
#undef GET
