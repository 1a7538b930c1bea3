/* The signatures of all standard ops and of ONNX Runtime's own, those without a record too. */
#pragma once

#include "ir/graph.h"

enum { NEWEST_OPSET = 29, OLDEST_OPSET = 6, MAX_TYPE_VARIABLES = 8, NO_VARIABLE = -1 };

/* A pattern has a letter for each parameter that names its type variable: a capital if the parameter is optional.
 * After the last, '+' repeats it, and '*' repeats it with each repeat free to have its own type. */
typedef struct {
    const char *domain, *name;
    int since, min_inputs;
    bool foreign;  /* ONNX Runtime's, which changes them without raising a version; so a misfit is no error */
    bool obsolete; /* from before OLDEST_OPSET, and different there */
    const char *inputs, *outputs;
    uint32_t allowed[MAX_TYPE_VARIABLES]; /* bit t: the variable may be DType t */
    const char *attributes;               /* " name:kind" for each */
} Schema;

/* The version in force at an opset, or the first if the op came later. NULL for an unknown op. */
const Schema *schema_find(const char *domain, const char *op, int opset);
/* NULL too for a call, or a node that does not fit its schema. */
const Schema *schema_of(const Node *node);
/* Every version of every op, sorted; NULL past the end. */
const Schema *schema_at(int index);

/* NO_VARIABLE past the end, or where each repeat has its own type. */
int schema_variable(const char *pattern, int slot);
/* Checks the number of inputs and outputs, and that required ones are there. */
bool schema_check(const Schema *schema, const Node *node, Error *error);
/* The name of the first attribute that the schema lacks, or NULL. */
const char *schema_unknown_attribute(const Schema *schema, const Node *node);
/* ATTRIBUTE_NONE for one that the schema lacks. */
AttributeKind schema_kind_of(const Schema *schema, const char *name);
/* An AttributeTyper. */
bool schema_attribute_kind(const char *op, int opset, const char *name, AttributeKind *kind, Error *error);
