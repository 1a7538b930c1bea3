/* Which powers of two would put a tensor within the range of a format. */
#pragma once

#include "base/format.h"

#include <math.h>

typedef struct {
    int least, most; /* exponents */
} Fit;

/* Elements an eighth of the peak are to be normal numbers. `headroom` is how many times as large it may yet grow. */
static inline Fit fit_of(const FloatFormat *format, double peak, double headroom) {
    enum { SPREAD = 8, ANY = 1000 };
    if (!peak) return (Fit){-ANY, ANY};
    return (Fit){
        .least = (int)ceil(log2(SPREAD * format->smallest_normal / fmin(peak, 0x1p200))),
        .most = (int)floor(log2(format->largest / (headroom * fmin(peak, 0x1p200)))),
    };
}

static inline bool fit_admits(Fit fit, int exponent) {
    return fit.least <= exponent && exponent <= fit.most;
}
