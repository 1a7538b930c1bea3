/* Each kind of value has its spelling and its parser side by side. */
#include "formats/xml_values.h"

#include "base/text.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

/* A dimension that starts so is meant as a size, and is an error if it is none: "[1", "3x224". */
#define NUMBER_STARTS "+-[(0123456789"

static const char *const kind_names[] = {"0", "float", "int", "string", "tensor", "graph", "floats", "ints", "strings"};

const char *xml_kind_name(AttributeKind kind, Arena *arena) {
    return kind < COUNT_OF(kind_names) ? kind_names[kind] : arena_printf(arena, "%d", (int)kind);
}

bool xml_parse_kind(const char *text, AttributeKind *kind, Error *error) {
    int64_t number;
    for (*kind = 0; *kind < COUNT_OF(kind_names); ++*kind)
        if (!strcasecmp(text, kind_names[*kind])) return true;
    if (!text_to_int(text, &number))
        return FAIL(error, "\"%s\" is no type of attribute; use int, float, string, their plurals, tensor or graph",
                    text);
    *kind = (AttributeKind)number;
    return true;
}

AttributeKind xml_guess_kind(const char *text, Arena *arena) {
    Strings items = {0};
    text_split(arena, text, XML_SEPARATORS, &items);
    bool whole = true, numeric = items.count > 0;
    for (int i = 0; i < items.count; i++) {
        whole &= text_to_int(items.items[i], &(int64_t){0});
        numeric &= text_to_double(items.items[i], &(double){0});
    }
    if (!numeric) return ATTRIBUTE_STRING;
    if (items.count == 1) return whole ? ATTRIBUTE_INT : ATTRIBUTE_FLOAT;
    return whole ? ATTRIBUTE_INTS : ATTRIBUTE_FLOATS;
}

const char *xml_format_item(Bytes item, Arena *arena) {
    return item.size ? xml_escape(arena, item, item.size == 1 ? XML_SEPARATORS "-" : XML_SEPARATORS) : "-";
}

Bytes xml_parse_item(const char *text, Arena *arena) {
    return xml_unescape(arena, strcmp(text, "-") ? text : "");
}

const char *xml_format_attribute(const Attribute *attribute, Arena *arena) {
    if (attribute->kind == ATTRIBUTE_STRING) return xml_escape(arena, attribute->strings[0], "");
    Strings items = {0};
    for (int i = 0; i < attribute->count; i++) {
        if (attribute->ints) PUSH(arena, items, arena_printf(arena, "%" PRId64, attribute->ints[i]));
        if (attribute->floats)
            PUSH(arena, items, arena_strdup(arena, text_from_double(attribute->floats[i], true).text));
        if (attribute->strings) PUSH(arena, items, xml_format_item(attribute->strings[i], arena));
    }
    return text_join(arena, &items, ",");
}

static bool parse_number(const char *text, const Tensor *tensor, int64_t at, Error *error) {
    double real;
    int64_t whole;
    uint64_t natural;
    if (dtype_is_float(tensor->type)) {
        if (!text_to_double(text, &real)) return FAIL(error, "\"%s\" is not a number", text);
        tensor_set(tensor, at, real);
        return true;
    }

    if (tensor->type == TYPE_U64 && text_to_unsigned(text, &natural)) {
        tensor_set_int(tensor, at, (int64_t)natural);
        return true;
    }

    if (!strcasecmp(text, "true") || !strcasecmp(text, "false"))
        whole = tolower(*text) == 't';
    else if (!text_to_int(text, &whole))
        return FAIL(error, "\"%s\" is not a whole number", text);
    tensor_set_int(tensor, at, whole);
    return tensor_get(tensor, at) == (double)whole ||
           FAIL(error, "%s does not fit in %s", text, dtype_name(tensor->type));
}

bool xml_parse_attribute(const char *text, Attribute *attribute, Arena *arena, Error *error) {
    Strings items = {0};
    AttributeKind kind = attribute->kind;
    if (kind == ATTRIBUTE_STRING)
        PUSH(arena, items, text);
    else
        text_split(arena, text, XML_SEPARATORS, &items);
    attribute->count = items.count;
    if (kind == ATTRIBUTE_STRING || kind == ATTRIBUTE_STRINGS) {
        Bytes *strings = NEW_ARRAY(arena, Bytes, items.count);
        for (int i = 0; i < items.count; i++)
            strings[i] = kind == ATTRIBUTE_STRINGS ? xml_parse_item(items.items[i], arena) : xml_unescape(arena, text);
        attribute->strings = strings;
        return true;
    }

    if (kind == ATTRIBUTE_TENSOR || kind == ATTRIBUTE_GRAPH || kind > ATTRIBUTE_STRINGS)
        return FAIL(error, "a %s needs an <attribute> element of its own", xml_kind_name(kind, arena));
    if (kind <= ATTRIBUTE_INT && items.count != 1) return FAIL(error, "\"%s\" is not one number", text);

    bool whole = kind == ATTRIBUTE_INT || kind == ATTRIBUTE_INTS;
    Tensor numbers = {whole ? TYPE_I64 : TYPE_F32, SHAPE(items.count), NEW_ARRAY(arena, int64_t, items.count)};
    for (int i = 0; i < items.count; i++)
        if (!parse_number(items.items[i], &numbers, i, error)) return false;
    attribute->ints = whole ? numbers.data : NULL;
    attribute->floats = whole ? NULL : numbers.data;
    return true;
}

const char *xml_format_shape(const Shape *shape, const char *const *symbols, Arena *arena) {
    Strings dims = {0};
    for (int axis = 0; axis < shape->rank; axis++) {
        const char *symbol = symbols ? symbols[axis] : NULL, *dim = "?";
        if (shape->dims[axis] != UNKNOWN)
            dim = arena_printf(arena, "%" PRId64, shape->dims[axis]);
        else if (symbol && strchr("?" NUMBER_STARTS, *symbol))
            dim = arena_printf(arena, "%%%02X%s", *symbol, xml_escape_text(arena, symbol + 1, XML_SEPARATORS));
        else if (symbol)
            dim = xml_escape_text(arena, symbol, XML_SEPARATORS);
        PUSH(arena, dims, dim);
    }
    return text_join(arena, &dims, ",");
}

bool xml_parse_shape(const char *text, Shape *shape, const char ***symbols, Arena *arena, Error *error) {
    Strings dims = {0};
    text_split(arena, text, XML_SEPARATORS, &dims);
    *shape = SCALAR_SHAPE;
    for (int axis = 0; axis < dims.count; axis++) {
        const char *dim = dims.items[axis];
        int64_t size = UNKNOWN;
        bool open = !strcmp(dim, "?") || !strcmp(dim, "-1"), numeric = !open && strchr(NUMBER_STARTS, *dim);
        if (numeric ? !text_to_int(dim, &size) || size < 0 : !symbols)
            return FAIL(error, "\"%s\" in shape \"%s\" is not a size; write a shape as 1,3,224,224", dim, text);
        if (!shape_append(shape, size, error)) return false;
        if (numeric || open) continue;
        if (!*symbols) *symbols = NEW_ARRAY(arena, const char *, dims.count);
        (*symbols)[axis] = xml_unescape_text(arena, dim);
    }
    return true;
}

/* A type newer than our table goes by its number. */
const char *xml_format_type(DType type, Arena *arena) {
    return dtype_parse(dtype_name(type)) ? dtype_name(type) : arena_printf(arena, "%d", (int)type);
}

bool xml_parse_type(const char *text, DType *type, Error *error) {
    int64_t number;
    *type = text_to_int(text, &number) && number > 0 && number < TYPE_SEQUENCE ? (DType)number : dtype_parse(text);
    return *type ||
           FAIL(error, "\"%s\" is no element type; use f32, bf16, f16, f64, i64, i32, i8, u8, bool and so on", text);
}

const char *xml_format_numbers(const Tensor *tensor, Arena *arena) {
    if (!dtype_size(tensor->type)) return NULL;
    Strings items = {0};
    for (int64_t i = 0; i < shape_count(&tensor->shape); i++)
        PUSH(arena, items,
             dtype_is_float(tensor->type)
                 ? arena_strdup(arena, text_from_double(tensor_get(tensor, i), tensor->type != TYPE_F64).text)
                 : arena_printf(arena, "%" PRId64, tensor_get_int(tensor, i)));

    const char *text = text_join(arena, &items, " ");
    Tensor again = *tensor;
    return xml_parse_numbers(text, &again, arena, &(Error){0}) &&
                   !memcmp(again.data, tensor->data, tensor_bytes(tensor))
               ? text
               : NULL;
}

bool xml_parse_numbers(const char *text, Tensor *tensor, Arena *arena, Error *error) {
    enum { LARGEST_FILL = 1 << 24 };
    if (!dtype_size(tensor->type)) return FAIL(error, "%s data cannot be written as numbers", dtype_name(tensor->type));
    Arena scratch = {0};
    Strings items = {0};
    text_split(&scratch, text, XML_SEPARATORS, &items);
    int64_t count = shape_count(&tensor->shape);
    bool fill = items.count == 1 && count > 1;
    if (fill && count > LARGEST_FILL) {
        arena_free(&scratch);
        return FAIL_UNSUPPORTED(error,
                                "one number fills at most the limit of %d elements, and shape %s has %" PRId64
                                "; use ConstantOfShape",
                                LARGEST_FILL, shape_text(&tensor->shape).text, count);
    }

    bool ok = fill || items.count == count ||
              FAIL(error, "shape %s needs %" PRId64 " numbers, and there are %d", shape_text(&tensor->shape).text,
                   count, items.count);
    ok = ok && tensor_allocate(tensor, arena, error);
    for (int i = 0; ok && i < items.count; i++) ok = parse_number(items.items[i], tensor, i, error);
    for (int64_t done = 1; ok && fill && done < count; done *= 2)
        tensor_copy(tensor, done, tensor, 0, MIN(done, count - done));
    arena_free(&scratch);
    return ok;
}

const char *xml_format_hex(Bytes bytes, Arena *arena) {
    char *text = arena_alloc(arena, 2 * bytes.size + 1);
    for (size_t i = 0; i < 2 * bytes.size; i++) text[i] = "0123456789abcdef"[bytes.data[i / 2] >> (i % 2 ? 0 : 4) & 15];
    return text;
}

bool xml_parse_hex(const char *text, Bytes *bytes, Arena *arena, Error *error) {
    uint8_t *data = arena_alloc(arena, strlen(text) / 2);
    *bytes = (Bytes){data, 0};
    for (; *(text += strspn(text, " \t\r\n")); text += 2) {
        if (!isxdigit((uint8_t)text[0]) || !isxdigit((uint8_t)text[1]))
            return FAIL(error, "\"%.2s\" is not a byte in hexadecimal", text);
        data[bytes->size++] = (uint8_t)strtol((char[]){text[0], text[1], 0}, NULL, 16);
    }
    return true;
}

bool xml_is_op_keyword(const char *name) {
    const char *keywords[] = {"type", "name", "domain", "overload", "in", "out"};
    return strings_contain(&(Strings){keywords, COUNT_OF(keywords), 0}, name);
}
