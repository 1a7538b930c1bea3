/* What a Tap or a Gauge has seen. */
#pragma once

#include <stdbool.h>

typedef struct Meter {
    double error_squares, squares; /* a Tap's: of its second operand, and of its first */
    double peak;                   /* a Gauge's: the largest finite size */
    bool has_run, has_infinity, has_nan;
} Meter;
