/* Op types by the names that users know. ONNX's come before other frameworks', except under the paddle preset. */
#include "passes/amp/internal.h"

#include <strings.h>

/* Paddle's names that are also ONNX's for something else, or that cover a second op. NULL for any other. */
static const char *meaning_in_paddle(const char *name) {
    static const Property meanings[] = {
        {"mul", "MatMul Gemm"}, {"matmul", "MatMul Gemm"}, {"matmul_v2", "MatMul Gemm"},
        {"mean", "ReduceMean"}, {"max", "ReduceMax"},      {"min", "ReduceMin"},
    };
    for (int i = 0; i < COUNT_OF(meanings); i++)
        if (!strcmp(name, meanings[i].key)) return meanings[i].value;
    return NULL;
}

/* The standard ops, and the others that the model has. */
static Strings list_op_types(Pass *pass) {
    Strings known = {0};
    for (int i = 0; schema_at(i); i++)
        if (!schema_at(i)->foreign && (!i || strcmp(schema_at(i)->name, schema_at(i - 1)->name) != 0))
            PUSH(&pass->scratch, known, schema_at(i)->name);
    for (int i = 0; i < pass->rewrite->decisions.count; i++) {
        const Node *node = pass->rewrite->decisions.items[i].node;
        if (!schema_of(node) || schema_of(node)->foreign) PUSH(&pass->scratch, known, node->type);
        if (node->replacement) PUSH(&pass->scratch, known, node->replacement->type);
    }
    return known;
}

static Strings find_by_alias(const char *name, Arena *arena) {
    Strings types = {0};
    const char *word = arena_printf(arena, " %s ", name);
    for (int i = 0; op_at(i); i++)
        if (op_at(i)->aliases && strcasestr(arena_printf(arena, " %s ", op_at(i)->aliases), word))
            PUSH(arena, types, op_at(i)->name);
    return types;
}

Strings amp_op_types_named(Pass *pass, const char *name, Nearest *nearest) {
    Arena *scratch = &pass->scratch;
    Strings types = {0};
    if (policy_chooses(pass->policy, OPTION_PRESET, "paddle") && meaning_in_paddle(name)) {
        text_split(scratch, meaning_in_paddle(name), " ", &types);
        return types;
    }

    Strings known = list_op_types(pass);
    for (int i = 0; i < known.count; i++)
        if (!strcasecmp(known.items[i], name) && !strings_contain(&types, known.items[i]))
            PUSH(scratch, types, known.items[i]);
    if (!types.count) types = find_by_alias(name, scratch);
    if (types.count) return types;

    /* The other frameworks write reduce_mean and leaky_relu for ReduceMean and LeakyRelu. */
    Strings words = {0};
    text_split(scratch, name, "_", &words);
    *nearest = (Nearest){.wanted = text_join(scratch, &words, "")};
    for (int i = 0; i < known.count; i++) nearest_offer(nearest, known.items[i]);
    if (nearest->best && !strcasecmp(nearest->best, nearest->wanted)) PUSH(scratch, types, nearest->best);
    return types;
}
