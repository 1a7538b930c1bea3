/* Text for people and for programs, gathered in memory. */
#pragma once

#include "base/text.h"

#include <jansson.h>
#include <math.h>
#include <stdio.h>

/* It must not move while it is open. */
typedef struct {
    char *text;
    size_t size;
    FILE *stream;
} Document;

FILE *document_open(Document *document);
/* The text, for the caller to free; NULL if the document was never opened. */
char *document_close(Document *document);

/* One line, in which nothing can drive a terminal. */
void document_line(FILE *stream, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Releases the JSON. */
void document_json(FILE *stream, json_t *json);

/* Jansson refuses what JSON cannot hold. Here a name that is not UTF-8 has its stray bytes spelled out; NULL is null.
 */
static inline json_t *json_name(const char *name, Arena *arena) {
    json_t *text = name ? json_string(name) : json_null();
    return text ? text : json_string(text_printable(arena, name));
}

/* NaN and the infinities are null. */
static inline json_t *json_finite(double number) {
    return isfinite(number) ? json_real(number) : json_null();
}

/* Takes over the value. */
static inline void json_put(json_t *object, const char *key, json_t *value) {
    json_object_set_new(object, key, value);
}
