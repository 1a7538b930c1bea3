/* What a Tap or a Gauge has seen. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The sums of each channel of an fp32 tensor, over the runs in which it had so many. */
typedef struct {
    int axis; /* 1, or -1 for the last */
    int64_t count, rows;
    double *sums, squares;
} ChannelSums;

typedef struct Meter {
    double error_squares, squares; /* a Tap's: of its second operand, and of its first */
    double peak;                   /* a Gauge's: the largest finite size */
    ChannelSums *channels;         /* NULL, or where a Gauge adds them up */
    bool has_run, has_infinity, has_nan;
} Meter;
