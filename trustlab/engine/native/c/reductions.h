/* Reductions and indexing. */
#pragma once
#include "instruction.h"

enum { SUM, SQUARES, LARGEST, SMALLEST, PLACE_OF_LARGEST, PLACE_OF_SMALLEST };

INLINE Vec combined(const int function, Vec so_far, Vec x) {
    if (function <= SQUARES) return function == SUM ? so_far + x : mad(x, x, so_far);
    return choose(x != x, x, function == LARGEST ? at_least(so_far, x) : at_most(so_far, x));
}

/* Of `count` vectors that lie `stride` apart, the first `lanes` lanes. */
INLINE Vec reduce_vectors(const int function, const float *x, Size stride, Size count, Size lanes) {
    const Vec start = function <= SQUARES ? splat(0) : load_some(x, lanes);
    Vec parts[4] = {start, start, start, start};
    Size at = 0;
    for (; at + 4 <= count; at += 4)
        UNROLLED for (int p = 0; p < 4; p++)
            parts[p] = combined(function, parts[p], load_some(x + (at + p) * stride, lanes));
    for (; at < count; at++) parts[0] = combined(function, parts[0], load_some(x + at * stride, lanes));
    const int join = function == SQUARES ? SUM : function;
    return combined(join, combined(join, parts[0], parts[1]), combined(join, parts[2], parts[3]));
}

/* Floats, over the last axis. The first of equal extremes counts, and a NaN is the most extreme. */
INLINE void reduce_by(const int function, const Instruction *in, char **at) {
    const Operand *out = in->operands, *x = out + 1;
    const Size count = in->shape[3], stride = x->strides[3], kept = in->shape[2];
    const int across = function <= SMALLEST && x->strides[2] == 1 && out->strides[2] == 1;
    const int along = function <= SQUARES && stride == 1 && count >= LANES;
    const int largest = function == LARGEST || function == PLACE_OF_LARGEST;
    for (Size i = 0; i < in->shape[0]; i++)
        for (Size j = 0; j < in->shape[1]; j++) {
            const float *row = (const float *)element(x, at[1], i, j, 0, 0);
            char *to = element(out, at[0], i, j, 0, 0);
            for (Size k = 0; across && k < kept; k += LANES)
                if (k + LANES <= kept) store((float *)to + k, reduce_vectors(function, row + k, stride, count, LANES));
                else store_some((float *)to + k, kept - k, reduce_vectors(function, row + k, stride, count, kept - k));
            for (Size k = 0; !across && k < kept; k++, row += x->strides[2]) {
                Size l = along ? count / LANES * LANES : 0, place = 0;
                double sum = along ? total(reduce_vectors(function, row, LANES, count / LANES, LANES)) : 0;
                float best = row[0];
                for (; l < count; l++) {
                    const float value = row[l * stride];
                    const int better = (best == best) & !(largest ? value <= best : value >= best);
                    sum += function == SUM ? value : value * value;
                    place += better * (l - place), best = row[place * stride];
                }
                if (function > SMALLEST) ((int64_t *)to)[k * out->strides[2]] = place;
                else ((float *)to)[k * out->strides[2]] = function <= SQUARES ? sum : best;
            }
        }
}

static void reduce(const Instruction *in, char **at) {
#define CASE(function) case function: reduce_by(function, in, at); break;
    switch (in->function) {
        CASE(SUM) CASE(SQUARES) CASE(LARGEST) CASE(SMALLEST) CASE(PLACE_OF_LARGEST) CASE(PLACE_OF_SMALLEST)
    }
#undef CASE
}

enum { GATHER, SCATTER, SCATTER_ADD };

/* The operands are a target, indices, a source, and the indexed axis's length and stride. That axis is the
 * source's for GATHER, and else the target's. Returns whether all indices were within it. */
static int move_by_index(const Instruction *in, char **at) {
    const Operand *x = in->operands;
    const Size length = ((const Size *)at[3])[0], stride = ((const Size *)at[3])[1], bytes = BYTES[x->type];
    const Size to_step = bytes * x[0].strides[3], index_step = x[1].strides[3], from_step = bytes * x[2].strides[3];
    const Size to_jump = in->function == GATHER ? 0 : bytes * stride, from_jump = bytes * stride - to_jump;
    const int adds = in->function == SCATTER_ADD, whole = !adds && !index_step && to_step == bytes && from_step == bytes;
    const Size count = in->shape[3];
    EACH_ROW(in) {
        char *to = element(x, at[0], i, j, k, 0);
        const Size *indices = (const Size *)element(x + 1, at[1], i, j, k, 0);
        const char *from = element(x + 2, at[2], i, j, k, 0);
        for (Size l = 0; l < (whole ? 1 : count); l++) {
            const Size index = indices[l * index_step];
            if ((uint64_t)index >= (uint64_t)length) return 0;
            char *target = to + l * to_step + index * to_jump;
            const char *source = from + l * from_step + index * from_jump;
            if (whole) memcpy(target, source, bytes * count);
            else if (adds) *(float *)target += *(const float *)source;
            else if (bytes == 4) memcpy(target, source, 4);
            else if (bytes == 8) memcpy(target, source, 8);
            else *target = *source;
        }
    }
    return 1;
}
