/* Layer normalisation on rows, forward and backward. */
#pragma once
#include "rows.h"

/* It takes LANES rows at a time, so that their sums are totalled together. */
#define EACH_ROW for (Size r = 0, rows = MIN(LANES, count - row); r < rows; r++)
#define AT ((row + r) * pitch + at)
/* Runs its argument with `at` on each vector of a row. There, KEPT() zeroes the lanes past its end. */
#define ALONG_ROW(...)                                                  \
    {                                                                   \
        Size at = 0;                                                    \
        for (const int last = 0; at + LANES <= width; at += LANES) { (void)last; __VA_ARGS__ } \
        if (at < width) { const int last = 1; (void)last; __VA_ARGS__ } \
    }
#define KEPT(x) (last ? only(first_lanes(width - at), x) : (x))

/* The gains and then the biases, each padded to a row. */
static void pad_affine(const Layer *layer, const float *weights, float *padded) {
    const Size width = layer->inputs, pitch = pitch_of(width);
    for (Size at = 0; at < width; at += LANES) {
        store(padded + at, layer->biased ? load_some(weights + at, width - at) : indicator(first_lanes(width - at)));
        store(padded + pitch + at, layer->biased ? load_some(weights + width + at, width - at) : splat(0));
    }
}

/* For the backward pass, it leaves the standardised rows, which may overwrite `x`, and their `scales`. */
static void norm_forward(const Layer *layer, const float *weights, const float *x, Size count, float *standard,
                         float *scales, float *y, float *affine) {
    const Size width = layer->inputs, pitch = pitch_of(width), activation = layer->activation;
    pad_affine(layer, weights, affine);
    for (Size row = 0; row < count; row += LANES) {
        Vec sums[LANES] = {{0}};
        float means[LANES];
        EACH_ROW {
            Vec sum = splat(0);
            ALONG_ROW(sum += load(x + AT);)
            sums[r] = sum;
        }
        store(means, totals(sums) / (float)width);
        EACH_ROW {
            Vec sum = splat(0), mean = splat(means[r]);
            ALONG_ROW(const Vec gap = KEPT(load(x + AT) - mean); sum = mad(gap, gap, sum);)
            sums[r] = sum;
        }
        store_some(scales + row, count - row, 1 / root(totals(sums) / (float)width + (float)layer->eps));
        EACH_ROW {
            const Vec mean = splat(means[r]), scale = splat(scales[row + r]);
#define NORMALISE(kind)                                                                    \
    ALONG_ROW(const Vec z = KEPT((load(x + AT) - mean) * scale); store(standard + AT, z);  \
              store(y + AT, activated(kind, mad(z, load(affine + at), load(affine + pitch + at))));)
            if (activation == RELU_ACTIVATION) NORMALISE(RELU_ACTIVATION)
            else NORMALISE(activation)
#undef NORMALISE
        }
    }
}

/* Both kinds of derivative at once. `gradient` may be NULL, and `affine` has room for four rows. */
static void norm_backward(const Layer *layer, const float *weights, const float *x, const float *standard,
                          const float *scales, Size before, const float *slopes, Size count, float *gradient,
                          float *below, float *affine) {
    const Size width = layer->inputs, pitch = pitch_of(width);
    float *by_gain = affine + 2 * pitch, *by_bias = affine + 3 * pitch;
    pad_affine(layer, weights, affine);
    memset(by_gain, 0, 2 * pitch * sizeof(float));
    for (Size row = 0; row < count; row += LANES) {
        Vec plain[LANES] = {{0}}, weighted[LANES] = {{0}};
        float shifts[LANES], tilts[LANES];
        EACH_ROW {
            Vec sum = splat(0), moment = splat(0);
            ALONG_ROW(const Vec slope = load(slopes + AT), product = slope * load(standard + AT);
                      store(by_gain + at, load(by_gain + at) + product);
                      store(by_bias + at, load(by_bias + at) + slope);
                      sum = mad(slope, load(affine + at), sum); moment = mad(product, load(affine + at), moment);)
            plain[r] = sum, weighted[r] = moment;
        }
        store(shifts, totals(plain) / (float)-width), store(tilts, totals(weighted) / (float)-width);
        EACH_ROW {
            const Vec shift = splat(shifts[r]), tilt = splat(tilts[r]), scale = splat(scales[row + r]);
            ALONG_ROW(const Vec pull = mad(load(standard + AT), tilt, shift);
                      store(below + AT, KEPT(scale * mad(load(slopes + AT), load(affine + at), pull)));)
            if (before) ALONG_ROW(store(below + AT, through(before, load(below + AT), load(x + AT)));)
        }
    }
    for (Size at = 0; gradient && layer->biased && at < width; at += LANES) {
        add_some(gradient + at, width - at, load(by_gain + at));
        add_some(gradient + width + at, width - at, load(by_bias + at));
    }
}
#undef EACH_ROW
#undef AT
#undef ALONG_ROW
#undef KEPT
