/* XML as a small tree with exact line numbers. */
#pragma once

#include "ir/graph.h"

typedef struct Element {
    const char *name, *path;
    int line;
    Properties attributes; /* values are trimmed */
    LIST(char) text;
    struct Element *parent, *first, *last, *next;
} Element;

/* The root element, which must have this name and a version no newer than `newest`; or NULL. */
const Element *xml_parse(const char *path, Bytes bytes, const char *root, int newest, Arena *arena, Error *error);

bool element_is(const Element *element, const char *name);
/* NULL if absent. */
const char *element_get(const Element *element, const char *name);
const Element *element_child(const Element *element, const char *name);
char *element_text(const Element *element, Arena *arena);
/* Fails unless every attribute, and every child, is among the space-separated names. NULL allows any. */
bool element_allow(const Element *element, const char *attributes, const char *children, Error *error);
bool element_require(const Element *element, const char *name, const char **value, Error *error);
/* Leaves `value` as it is if the attribute is absent. */
bool element_int(const Element *element, const char *name, int64_t *value, Error *error);
/* Puts `net.xml:14: <op>` before the message, and is false. */
bool element_blame(const Element *element, Error *error);
