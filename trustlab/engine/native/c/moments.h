/* Running means and variances of observations, with the operations, and so the bits, of NumPy's version. */
#pragma once
#include "vector.h"

/* `observations` and `standardised` are [runs, copies, features], and the two moments [runs, features]. */
typedef struct {
    const double *observations, *settings; /* The batch's share, epsilon and the limit. */
    double *mean, *variance;
    float *standardised;
    Size runs, copies, features;
} Moments;

static void merge_and_standardise(const Moments *m, Size run) {
    const Size copies = m->copies, features = m->features;
    const double share = m->settings[0], epsilon = m->settings[1], limit = m->settings[2];
    const double *rows = m->observations + run * copies * features;
    for (Size k = 0; k < features; k++) {
        double centre = rows[k], squares = 0, *mean = m->mean + run * features + k;
        double *variance = m->variance + run * features + k;
        for (Size copy = 1; copy < copies; copy++) centre += rows[copy * features + k];
        if (copies > 1) centre /= copies;
        const double gap = centre - *mean, move = gap * share;
        *mean += move;
        *variance = (*variance + gap * move) * (1 - share);
        if (copies > 1) {
            for (Size at = k; at < copies * features; at += features)
                squares += (rows[at] - centre) * (rows[at] - centre);
            *variance += squares / copies * share;
        }
        const double deviation = sqrt(*variance + epsilon);
        for (Size at = k; at < copies * features; at += features) {
            const double z = (rows[at] - *mean) / deviation;
            m->standardised[run * copies * features + at] = z < -limit ? -limit : z > limit ? limit : z;
        }
    }
}
