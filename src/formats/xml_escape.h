/* The escaping that lets any bytes be a name in XML. */
#pragma once

#include "base/arena.h"

/* Spells as %XX what is not printable, a space at either end, and the characters of `also`. */
const char *xml_escape(Arena *arena, Bytes bytes, const char *also);
const char *xml_escape_text(Arena *arena, const char *text, const char *also);
/* The result is NUL-terminated. */
Bytes xml_unescape(Arena *arena, const char *text);
const char *xml_unescape_text(Arena *arena, const char *text);
