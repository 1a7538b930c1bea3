/* The leaves of an XML model: shapes, constants and attribute values, as text. */
#pragma once

#include "formats/xml_escape.h"
#include "ir/graph.h"

/* What separates the items of a list. */
#define XML_SEPARATORS ", \t\r\n"

const char *xml_kind_name(AttributeKind kind, Arena *arena);
bool xml_parse_kind(const char *text, AttributeKind *kind, Error *error);
/* The kind that an attribute's text suggests, for ops without a schema. */
AttributeKind xml_guess_kind(const char *text, Arena *arena);

/* A name or string in a list, where a lone dash is the empty one. */
const char *xml_format_item(Bytes item, Arena *arena);
Bytes xml_parse_item(const char *text, Arena *arena);

/* For numbers, strings and lists of them. The attribute's kind is set. */
const char *xml_format_attribute(const Attribute *attribute, Arena *arena);
bool xml_parse_attribute(const char *text, Attribute *attribute, Arena *arena, Error *error);

/* `symbols` may be NULL; when parsing, that requires every dimension to be a number. */
const char *xml_format_shape(const Shape *shape, const char *const *symbols, Arena *arena);
bool xml_parse_shape(const char *text, Shape *shape, const char ***symbols, Arena *arena, Error *error);
const char *xml_format_type(DType type, Arena *arena);
bool xml_parse_type(const char *text, DType *type, Error *error);

/* NULL if decimal numbers would not bring back the same bits. */
const char *xml_format_numbers(const Tensor *tensor, Arena *arena);
/* Type and shape are set. One number fills the whole tensor. */
bool xml_parse_numbers(const char *text, Tensor *tensor, Arena *arena, Error *error);

const char *xml_format_hex(Bytes bytes, Arena *arena);
bool xml_parse_hex(const char *text, Bytes *bytes, Arena *arena, Error *error);

/* Whether an XML attribute of <op> describes the node itself, and so cannot spell an attribute of the op. */
bool xml_is_op_keyword(const char *name);
