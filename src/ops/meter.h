/* What a Tap has seen. */
#pragma once

typedef struct Meter {
    double error_squares, squares; /* of its second operand, and of its first */
} Meter;
