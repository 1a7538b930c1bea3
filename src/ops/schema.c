/* Lookups in the generated table. */
#include "ops/schema.h"

#include "base/text.h"

#include <ctype.h>
#include <stdlib.h>

static const Schema schemas[] = {
#include "ops/schemas.inc"
};

const Schema *schema_at(int index) {
    return index < COUNT_OF(schemas) ? &schemas[index] : NULL;
}

static int compare_name(const void *wanted, const void *schema) {
    const Schema *a = wanted, *b = schema;
    int by_domain = strcmp(a->domain, b->domain);
    return by_domain ? by_domain : strcmp(a->name, b->name);
}

const Schema *schema_find(const char *domain, const char *op, int opset) {
    const Schema *key = &(Schema){.domain = domain, .name = op};
    const Schema *schema = bsearch(key, schemas, COUNT_OF(schemas), sizeof *schemas, compare_name);
    if (!schema) return NULL;
    while (schema > schemas && schema->since > opset && !compare_name(key, schema - 1)) schema--;
    while (schema + 1 < schemas + COUNT_OF(schemas) && schema[1].since <= opset && !compare_name(key, schema + 1))
        schema++;
    return schema;
}

const Schema *schema_of(const Node *node) {
    const Schema *schema = node->callee ? NULL : schema_find(node->domain, node->type, graph_opset(node->graph));
    Error ignored;
    return schema && schema_check(schema, node, &ignored) ? schema : NULL;
}

static int parameter_count(const char *pattern) {
    return (int)strcspn(pattern, "+*");
}

int schema_variable(const char *pattern, int slot) {
    int count = parameter_count(pattern);
    if (slot >= count - 1 && pattern[count] == '*') return NO_VARIABLE;
    if (slot >= count && !pattern[count]) return NO_VARIABLE;
    return tolower(pattern[MIN(slot, count - 1)]) - 'a';
}

static bool check_side(const char *pattern, int least, Value *const *values, int count, const char *side,
                       Error *error) {
    int parameters = parameter_count(pattern);
    if (count > parameters && !pattern[parameters])
        return FAIL(error, "has %d %ss, and takes at most %d", count, side, parameters);
    for (int slot = 0; slot < MAX(count, least); slot++) {
        bool required = islower(pattern[MIN(slot, parameters - 1)]) && schema_variable(pattern, slot) != NO_VARIABLE;
        if (required && (slot >= count || !values[slot])) return FAIL(error, "%s %d is missing", side, slot + 1);
    }
    return true;
}

bool schema_check(const Schema *schema, const Node *node, Error *error) {
    return check_side(schema->inputs, schema->min_inputs, node->inputs, node->input_count, "input", error) &&
           check_side(schema->outputs, (int)strspn(schema->outputs, "abcdefgh"), node->outputs, node->output_count,
                      "output", error);
}

AttributeKind schema_kind_of(const Schema *schema, const char *name) {
    size_t length = strlen(name);
    for (const char *at = schema->attributes; (at = strchr(at, ' ')); at++)
        if (!strncmp(at + 1, name, length) && at[1 + length] == ':')
            return (AttributeKind)strtol(at + 2 + length, NULL, 10);
    return ATTRIBUTE_NONE;
}

const char *schema_unknown_attribute(const Schema *schema, const Node *node) {
    for (int i = 0; i < node->attributes.count; i++) {
        const char *name = node->attributes.items[i].name;
        /* ONNX leaves names that start so to tools, and they mean nothing. */
        if (!schema_kind_of(schema, name) && strncmp(name, "__", 2) != 0) return name;
    }
    return NULL;
}

bool schema_attribute_kind(const char *op, int opset, const char *name, AttributeKind *kind, Error *error) {
    const Schema *schema = schema_find("", op, opset);
    if (schema && schema->foreign) schema = NULL;
    *kind = schema ? schema_kind_of(schema, name) : ATTRIBUTE_NONE;
    if (*kind || !schema || opset > NEWEST_OPSET) return true;

    Arena arena = {0};
    Strings words = {0};
    Nearest nearest = {.wanted = name};
    text_split(&arena, schema->attributes, " :", &words);
    for (int i = 0; i < words.count; i += 2) nearest_offer(&nearest, words.items[i]);
    error_set(error, ERROR_INVALID, "at opset %d it has no attribute \"%s\"%s", opset, name,
              nearest_hint(&nearest, &arena));
    arena_free(&arena);
    return false;
}
