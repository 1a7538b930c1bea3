/* Splitting, numbers, escaping and spelling suggestions. */
#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char *trim(Arena *arena, const char *text, size_t length) {
    static const char space[] = " \t\r\n";
    for (; length && strchr(space, *text); length--) text++;
    while (length && strchr(space, text[length - 1])) length--;
    return arena_strndup(arena, text, length);
}

char *text_trim(Arena *arena, const char *text) {
    return trim(arena, text, strlen(text));
}

void text_split(Arena *arena, const char *text, const char *separators, Strings *pieces) {
    while (*(text += strspn(text, separators))) {
        size_t length = strcspn(text, separators);
        const char *piece = trim(arena, text, length);
        if (*piece) PUSH(arena, *pieces, piece);
        text += length;
    }
}

char *text_join(Arena *arena, const Strings *pieces, const char *separator) {
    size_t size = 1;
    for (int i = 0; i < pieces->count; i++) size += strlen(pieces->items[i]) + strlen(separator);
    char *joined = arena_alloc(arena, size), *end = joined;
    for (int i = 0; i < pieces->count; i++) end = stpcpy(stpcpy(end, i ? separator : ""), pieces->items[i]);
    return joined;
}

bool strings_contain(const Strings *strings, const char *text) {
    for (int i = 0; i < strings->count; i++)
        if (!strcmp(strings->items[i], text)) return true;
    return false;
}

bool text_to_int(const char *text, int64_t *value) {
    char *end;
    errno = 0;
    *value = strtoll(text, &end, 10);
    return end != text && !*end && !errno;
}

bool text_to_unsigned(const char *text, uint64_t *value) {
    char *end;
    errno = 0;
    *value = strtoull(text, &end, 10);
    return end != text && !*end && !errno && !strchr(text, '-');
}

/* A program that links the library may have chosen a locale with a decimal comma. */
static locale_t enter_c_locale(void) {
    return uselocale(newlocale(LC_ALL_MASK, "C", (locale_t)0));
}

static void leave_c_locale(locale_t previous) {
    freelocale(uselocale(previous));
}

bool text_to_double(const char *text, double *value) {
    char *end;
    locale_t previous = enter_c_locale();
    *value = strtod(text, &end);
    leave_c_locale(previous);
    return end != text && !*end;
}

NumberText text_from_double(double value, bool single) {
    NumberText number;
    locale_t previous = enter_c_locale();
    for (int digits = single ? 6 : 15; digits <= 17; digits++) {
        snprintf(number.text, sizeof number.text, "%.*g", digits, value);
        double read = strtod(number.text, NULL);
        if (single ? (float)read == (float)value : read == value) break;
    }
    leave_c_locale(previous);
    return number;
}

NumberText text_from_bytes(double bytes) {
    static const char *const units[] = {"B", "kB", "MB", "GB", "TB"};
    int unit = 0;
    for (; bytes >= 1000 && unit + 1 < COUNT_OF(units); unit++) bytes /= 1000;
    NumberText number;
    snprintf(number.text, sizeof number.text, "%.*f %s", unit ? 1 : 0, bytes, units[unit]);
    return number;
}

/* These reorder the text around them, so that a line reads otherwise than it is. */
static bool sets_direction(uint32_t code) {
    return code == 0x061C || code == 0x200E || code == 0x200F || (code >= 0x202A && code <= 0x202E) ||
           (code >= 0x2066 && code <= 0x2069);
}

int text_printable_length(Bytes bytes) {
    uint8_t lead = bytes.data[0];
    if (lead < 0x80) return lead >= ' ' && lead != 0x7F;
    int length = 2;
    if (lead >= 0xE0) length = 3;
    if (lead >= 0xF0) length = 4;
    if (lead < 0xC2 || lead > 0xF4 || (size_t)length > bytes.size) return 0;

    uint32_t code = lead & (0x7FU >> length);
    for (int i = 1; i < length; i++) {
        if (bytes.data[i] >> 6 != 2) return 0;
        code = code << 6 | (bytes.data[i] & 0x3F);
    }
    static const uint32_t lowest[] = {[2] = 0xA0, [3] = 0x800, [4] = 0x10000};
    bool character = code >= lowest[length] && code <= 0x10FFFF && code >> 11 != 0x1B && (code | 1) != 0xFFFF;
    return character && !sets_direction(code) ? length : 0;
}

const char *text_printable(Arena *arena, const char *text) {
    size_t size = strlen(text), at = 0;
    while (at < size) {
        int length = text_printable_length((Bytes){(const uint8_t *)text + at, size - at});
        if (!length) break;
        at += (size_t)length;
    }

    if (at == size) return text;
    char *safe = arena_alloc(arena, 4 * size + 1), *end = safe;
    for (at = 0; at < size;) {
        size_t length = (size_t)text_printable_length((Bytes){(const uint8_t *)text + at, size - at});
        end = length ? mempcpy(end, text + at, length) : end + sprintf(end, "\\x%02x", (uint8_t)text[at]);
        at += MAX(length, 1);
    }
    return safe;
}

/* Levenshtein's, blind to letter case, over the last LONGEST characters: the end of a long path tells it apart. */
static int edit_distance(const char *a, const char *b) {
    enum { LONGEST = 96 };
    a += strlen(a) - MIN(strlen(a), LONGEST);
    b += strlen(b) - MIN(strlen(b), LONGEST);
    int row[LONGEST + 1] = {0}, length = (int)strlen(b);
    for (int j = 0; j <= length; j++) row[j] = j;

    for (; *a; a++) {
        int diagonal = row[0]++;
        for (int j = 1; j <= length; j++) {
            int replaced = diagonal + (tolower((uint8_t)*a) != tolower((uint8_t)b[j - 1]));
            diagonal = row[j];
            row[j] = MIN(replaced, MIN(row[j], row[j - 1]) + 1);
        }
    }
    return row[length];
}

void nearest_offer(Nearest *nearest, const char *name) {
    if (!*name) return;
    int distance = edit_distance(nearest->wanted, name);
    if (!nearest->best || distance < nearest->distance) *nearest = (Nearest){nearest->wanted, name, distance};
}

const char *nearest_hint(const Nearest *nearest, Arena *arena) {
    return nearest->best ? arena_printf(arena, "; did you mean \"%s\"?", nearest->best) : "";
}
