/* Needs: a model whose files are as they were loaded. Guarantees: the same model, with some lookups marked. */
#include "base/bf16.h"
#include "passes/execution.h"

/* A wrong guess only gives the rounding that the model asks for, so a sample will do. */
static bool seems_to_hold_bf16(const Constant *constant) {
    enum { SAMPLE = 4096 };
    float sample[SAMPLE];
    const int64_t count = shape_count(&constant->shape);
    if (constant->type != TYPE_F32 || count < SAMPLE) return false;
    constant_read_part(constant, (Range){(count - SAMPLE) / 2, SAMPLE}, sample);
    for (int i = 0; i < SAMPLE; i++)
        if (bf16_round(sample[i]) != sample[i]) return false;
    return true;
}

void model_mark_exact_tables(Model *model) {
    Arena scratch = {0};
    Nodes nodes = model_nodes(model, &scratch);
    for (int i = 0; i < nodes.count; i++) {
        Node *node = nodes.items[i];
        const Constant *table = node->op == &op_gather ? node->inputs[0]->constant : NULL;
        if (table && table->type == TYPE_BF16 && table->source && table->mapped && seems_to_hold_bf16(table->source))
            attribute_set_int(node, TABLE_IS_EXACT, 1);
    }
    arena_free(&scratch);
}
