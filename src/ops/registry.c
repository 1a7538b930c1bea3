/* The list of op records. */
#include "ops/op.h"

#define OP(name) &op_##name,
static const OpDef *const records[] = {
#include "ops/registry.inc"
    NULL,
};

const OpDef *op_at(int index) {
    return records[index];
}

const OpDef *op_find(const char *domain, const char *name) {
    for (const OpDef *const *op = records; *op; op++)
        if (*(*op)->name == *name && !strcmp((*op)->name, name) && !strcmp(op_domain(*op), domain) &&
            !((*op)->traits & OP_INTERNAL))
            return *op;
    return NULL;
}

bool op_is_executable(const OpDef *op) {
    /* A Constant has nothing to do. */
    return op && (op->view || op->eval || op->expand || op->define || op_is_dynamic(op) || op == &op_constant);
}
