/* Matrix products on tiles. A tile holds up to TILE samples, a row for each feature and a lane for each
 * sample, so that layers of any width fill the vectors and losses are computed for many samples at once. */
#pragma once
#include "functions.h"

#define TILE 64

INLINE Size vectors_for(Size count) { return (count + LANES - 1) / LANES; }

/* What becomes of a sum s that goes to a place holding c, behind an activation that gave y. */
typedef enum {
    SET /* s */, ADD /* c + s */, TANH /* tanh s */, RELU /* max(s, 0) */,
    THROUGH_TANH /* s (1 - y²) */, THROUGH_RELU /* s where y > 0 */
} Finish;

/* As layout.ACTIVATIONS. */
typedef enum { NO_ACTIVATION, TANH_ACTIVATION, RELU_ACTIVATION } Activation;
static const Finish ACTIVATED[] = {SET, TANH, RELU}, THROUGH[] = {SET, THROUGH_TANH, THROUGH_RELU};

INLINE Vec activated(Size activation, Vec x) {
    return activation == TANH_ACTIVATION ? vector_tanh(x) : activation ? at_least(x, splat(0)) : x;
}

/* The slope before an activation, from the slope after it and its result. */
INLINE Vec through(Size activation, Vec slope, Vec y) {
    if (activation == TANH_ACTIVATION) return slope * mad(-y, y, splat(1));
    return activation ? only(~(y <= 0), slope) : slope;
}

/* out[r][lane] = finish(start[lane] + sum over k of scalars[r][k] * vectors[k][lane]), in the order of k. */
typedef struct {
    const float *scalars;
    Size scalar_row, scalar_step;
    const float *vectors;
    Size vector_step, depth;
    float *out;
    Size out_row;
    Finish finish;
    const float *results; /* The activation's, laid out as `out`, which they may be. */
    const float *start;   /* Zeros if NULL. */
} Product;

#define EACH_SUM UNROLLED for (int r = 0; r < rows; r++) UNROLLED for (int v = 0; v < width; v++)

/* `rows` and `width` are constants wherever this is inlined, which keeps the sums in registers. */
INLINE void multiply_block(const Product *p, Size row, Size lane, const int rows, const int width) {
    const Size scalar_row = p->scalar_row, scalar_step = p->scalar_step, vector_step = p->vector_step;
    const float *scalars = p->scalars + row * scalar_row, *vectors = p->vectors + lane;
    Vec sums[8][BLOCK_VECTORS];
    if (p->start) EACH_SUM sums[r][v] = load(p->start + lane + v * LANES);
    else EACH_SUM sums[r][v] = splat(0);
    Size left = p->depth;
    do {
        Vec loaded[BLOCK_VECTORS];
        UNROLLED for (int v = 0; v < width; v++) loaded[v] = load(vectors + v * LANES);
        EACH_SUM sums[r][v] = mad(splat(scalars[r * scalar_row]), loaded[v], sums[r][v]);
        scalars += scalar_step;
        vectors += vector_step;
    } while (--left);
    const Size out_row = p->out_row;
    float *out = p->out + row * out_row + lane;
#define PLACE (out + r * out_row + v * LANES)
    if (p->finish == ADD) {
        EACH_SUM store(PLACE, load(PLACE) + sums[r][v]);
    } else if (p->finish == RELU) {
        EACH_SUM store(PLACE, activated(RELU_ACTIVATION, sums[r][v]));
    } else if (p->finish >= THROUGH_TANH) {
        const float *results = p->results + row * out_row + lane;
#define RESULT load(results + r * out_row + v * LANES)
        if (p->finish == THROUGH_TANH) EACH_SUM store(PLACE, through(TANH_ACTIVATION, sums[r][v], RESULT));
        else EACH_SUM store(PLACE, through(RELU_ACTIVATION, sums[r][v], RESULT));
#undef RESULT
    } else {
        EACH_SUM store(PLACE, sums[r][v]);
        if (p->finish == TANH)
            for (int r = 0; r < rows; r++)
                UNROLLED for (int v = 0; v < width; v++) store(PLACE, vector_tanh(load(PLACE)));
    }
#undef PLACE
}

/* Rows go in blocks of nearly equal height, since a block of one or two can't keep the multipliers busy. */
INLINE void multiply_strip(const Product *p, Size rows, Size lane, const int width) {
    const int most = 2 * width <= BLOCK_VECTORS ? 8 : BLOCK_ROWS;
    const int blocks = (rows + most - 1) / most, shorter = (int)rows / blocks, taller = (int)rows % blocks;
    for (int block = 0, row = 0; block < blocks; block++) {
        const int height = shorter + (block < taller);
#define HEIGHT(h) case h: if (h <= most) multiply_block(p, row, lane, h, width); break;
        switch (height) { HEIGHT(1) HEIGHT(2) HEIGHT(3) HEIGHT(4) HEIGHT(5) HEIGHT(6) HEIGHT(7) HEIGHT(8) }
#undef HEIGHT
        row += height;
    }
}

static __attribute__((noinline)) void multiply(const Product *p, Size rows, Size vectors) {
    Size done = 0;
    for (; BLOCK_VECTORS == 4 && done + 4 <= vectors; done += 4) multiply_strip(p, rows, done * LANES, 4);
    for (; done + 2 <= vectors; done += 2) multiply_strip(p, rows, done * LANES, 2);
    if (done < vectors) multiply_strip(p, rows, done * LANES, 1);
}

/* out[sample][row] = tile[row][sample], each row of `out` padded with zeros to whole vectors. */
static void transpose_tile(const float *tile, Size rows, Size count, float *out) {
    const Size stride = ROUND_UP(rows, LANES);
    for (Size row = 0; row < rows; row += LANES)
        for (Size lane = 0; lane < count; lane += LANES) {
            Vec square[LANES];
            UNROLLED for (int r = 0; r < LANES; r++)
                square[r] = row + r < rows ? load(tile + (row + r) * TILE + lane) : splat(0);
            transpose_square(square);
            UNROLLED for (int r = 0; r < LANES; r++) store(out + (lane + r) * stride + row, square[r]);
        }
}

/* out[i][j] = the dot product of row i of `left` and row j of `right`, for a `right` of only a few rows.
 * Reads `left` up to a multiple of LANES rows. */
static void dot_rows(const float *left, Size rows, const float *right, Size columns, Size count, float *out,
                     Finish finish) {
    for (Size row = 0; row < rows; row += LANES)
        for (Size column = 0; column < columns; column++) {
            Vec sums[LANES];
            UNROLLED for (int r = 0; r < LANES; r++) sums[r] = splat(0);
            for (Size lane = 0; lane < count; lane += LANES) {
                Vec shared = load(right + column * TILE + lane);
                UNROLLED for (int r = 0; r < LANES; r++)
                    sums[r] = mad(load(left + (row + r) * TILE + lane), shared, sums[r]);
            }
            float dots[LANES];
            store(dots, totals(sums));
            for (Size r = 0; r < MIN(LANES, rows - row); r++) {
                float *place = out + (row + r) * columns + column;
                *place = finish == ADD ? *place + dots[r] : dots[r];
            }
        }
}

/* tile[column][sample] = table[chosen[sample]][column], with zeros to the end of the last vector.
 * Without `chosen`, the first rows of the table. */
static void gather(const float *table, Size columns, const Size *chosen, Size count, float *tile) {
    if (count % LANES)
        for (Size column = 0; column < columns; column++)
            store(tile + column * TILE + count / LANES * LANES, splat(0));
    for (Size sample = 0; sample < count; sample++) {
        const float *row = table + (chosen ? chosen[sample] : sample) * columns;
        for (Size column = 0; column < columns; column++) tile[column * TILE + sample] = row[column];
    }
}

static void scatter(const float *tile, Size columns, Size count, float *table) {
    for (Size column = 0; column < columns; column++)
        for (Size sample = 0; sample < count; sample++)
            table[sample * columns + column] = tile[column * TILE + sample];
}
