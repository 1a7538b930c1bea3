/* Percent escapes. */
#include "formats/xml_escape.h"

#include "base/text.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static bool is_escape(const uint8_t *at, size_t left) {
    return left >= 3 && at[0] == '%' && isxdigit(at[1]) && isxdigit(at[2]);
}

const char *xml_escape(Arena *arena, Bytes bytes, const char *also) {
    char *text = arena_alloc(arena, 3 * bytes.size + 1), *end = text;
    for (size_t at = 0, length; at < bytes.size; at += MAX(length, 1)) {
        uint8_t byte = bytes.data[at];
        length = (size_t)text_printable_length((Bytes){bytes.data + at, bytes.size - at});
        if (strchr(also, byte) || is_escape(bytes.data + at, bytes.size - at) ||
            (byte == ' ' && (!at || at + 1 == bytes.size)))
            length = 0;
        end = length ? mempcpy(end, bytes.data + at, length) : end + sprintf(end, "%%%02X", byte);
    }
    return text;
}

const char *xml_escape_text(Arena *arena, const char *text, const char *also) {
    return xml_escape(arena, (Bytes){(const uint8_t *)text, strlen(text)}, also);
}

Bytes xml_unescape(Arena *arena, const char *text) {
    size_t size = strlen(text), length = 0;
    uint8_t *bytes = arena_alloc(arena, size + 1);
    for (size_t at = 0; at < size; length++) {
        bool escape = is_escape((const uint8_t *)text + at, size - at);
        bytes[length] = escape ? (uint8_t)strtol((char[]){text[at + 1], text[at + 2], 0}, NULL, 16) : (uint8_t)text[at];
        at += escape ? 3 : 1;
    }
    return (Bytes){bytes, length};
}

const char *xml_unescape_text(Arena *arena, const char *text) {
    return text && *text ? (const char *)xml_unescape(arena, text).data : "";
}
