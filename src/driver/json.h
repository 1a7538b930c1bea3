/* Jansson refuses what JSON cannot hold. These two say it as well as JSON can. */
#pragma once

#include "base/text.h"

#include <jansson.h>
#include <math.h>

/* A name that is not UTF-8 has its stray bytes spelled out. NULL is null. */
static inline json_t *json_name(const char *name, Arena *arena) {
    json_t *text = name ? json_string(name) : json_null();
    return text ? text : json_string(text_printable(arena, name));
}

/* NaN and the infinities are null. */
static inline json_t *json_finite(double number) {
    return isfinite(number) ? json_real(number) : json_null();
}
