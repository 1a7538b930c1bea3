/* Names and numbers as text, the same in every locale. */
#pragma once

#include "base/arena.h"

#include <stdbool.h>

typedef struct {
    char text[40];
} NumberText;

/* Appends the non-empty pieces of `text` between any of `separators`, without the white space around them. */
void text_split(Arena *arena, const char *text, const char *separators, Strings *pieces);
char *text_trim(Arena *arena, const char *text);
char *text_join(Arena *arena, const Strings *pieces, const char *separator);
bool strings_contain(const Strings *strings, const char *text);

/* Both need the whole of `text` to be the number. */
bool text_to_int(const char *text, int64_t *value);
bool text_to_unsigned(const char *text, uint64_t *value);
bool text_to_double(const char *text, double *value);
/* The shortest text that reads back as the same float or, unless `single`, the same double. */
NumberText text_from_double(double value, bool single);
/* "1.5 MB" */
NumberText text_from_bytes(double bytes);

/* The length of the printable UTF-8 character at the start of `bytes`; 0 for a control character or a stray byte. */
int text_printable_length(Bytes bytes);
/* `text`, with what is not printable spelled as \xNN: a name must not drive a terminal or break a format. */
const char *text_printable(Arena *arena, const char *text);

/* Finds, among the names offered one by one, the closest to one that was not found. */
typedef struct {
    const char *wanted, *best;
    int distance;
} Nearest;

void nearest_offer(Nearest *nearest, const char *name);
/* `; did you mean "NAME"?`, or nothing if no name was offered. */
const char *nearest_hint(const Nearest *nearest, Arena *arena);
