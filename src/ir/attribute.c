/* Attribute access. */
#include "ir/attribute.h"

Attribute *attributes_find(const Attributes *attributes, const char *name) {
    for (int i = 0; i < attributes->count; i++)
        if (!strcmp(attributes->items[i].name, name)) return &attributes->items[i];
    return NULL;
}

const Attribute *attribute_get(const Node *node, const char *name, AttributeKind kind) {
    const Attribute *attribute = attributes_find(&node->attributes, name);
    return attribute && attribute->kind == kind && !attribute->reference ? attribute : NULL;
}

int64_t attribute_int(const Node *node, const char *name, int64_t fallback) {
    const Attribute *attribute = attribute_get(node, name, ATTRIBUTE_INT);
    return attribute ? attribute->ints[0] : fallback;
}

float attribute_float(const Node *node, const char *name, float fallback) {
    const Attribute *attribute = attribute_get(node, name, ATTRIBUTE_FLOAT);
    return attribute ? attribute->floats[0] : fallback;
}

const char *attribute_string(const Node *node, const char *name, const char *fallback) {
    const Attribute *attribute = attribute_get(node, name, ATTRIBUTE_STRING);
    return attribute ? (const char *)attribute->strings[0].data : fallback;
}

bool attribute_is(const Node *node, const char *name, const char *fallback, const char *text) {
    return !strcmp(attribute_string(node, name, fallback), text);
}

Ints attribute_ints(const Node *node, const char *name) {
    const Attribute *attribute = attribute_get(node, name, ATTRIBUTE_INTS);
    return attribute ? (Ints){attribute->ints, attribute->count} : (Ints){0};
}

Graph *attribute_graph(const Node *node, const char *name) {
    const Attribute *attribute = attribute_get(node, name, ATTRIBUTE_GRAPH);
    return attribute ? attribute->graph : NULL;
}

bool attributes_have_references(const Node *node) {
    for (int i = 0; i < node->attributes.count; i++)
        if (node->attributes.items[i].reference) return true;
    return false;
}

void attribute_set(Node *node, Attribute attribute) {
    Attribute *old = attributes_find(&node->attributes, attribute.name);
    if (old)
        *old = attribute;
    else
        PUSH(node_arena(node), node->attributes, attribute);
}

void attribute_set_int(Node *node, const char *name, int64_t value) {
    attribute_set(node,
                  (Attribute){name, ATTRIBUTE_INT, 1, .ints = arena_copy(node_arena(node), &value, sizeof value)});
}

void attribute_set_float(Node *node, const char *name, float value) {
    const float *copy = arena_copy(node_arena(node), &value, sizeof value);
    attribute_set(node, (Attribute){name, ATTRIBUTE_FLOAT, 1, .floats = copy});
}

void attribute_set_string(Node *node, const char *name, const char *value) {
    Bytes text = {(const uint8_t *)value, strlen(value)};
    const Bytes *copy = arena_copy(node_arena(node), &text, sizeof text);
    attribute_set(node, (Attribute){name, ATTRIBUTE_STRING, 1, .strings = copy});
}

void attribute_set_ints(Node *node, const char *name, Ints values) {
    const int64_t *copy = arena_copy(node_arena(node), values.items, (size_t)values.count * sizeof *copy);
    attribute_set(node, (Attribute){name, ATTRIBUTE_INTS, values.count, .ints = copy});
}

void attribute_remove(Node *node, const char *name) {
    Attribute *attribute = attributes_find(&node->attributes, name);
    if (!attribute) return;
    Attribute *end = node->attributes.items + --node->attributes.count;
    memmove(attribute, attribute + 1, (size_t)(end - attribute) * sizeof *attribute);
}

void attributes_copy(Node *node, const Node *source) {
    for (int i = 0; i < source->attributes.count; i++) attribute_set(node, source->attributes.items[i]);
    node->annotations = source->annotations;
}
