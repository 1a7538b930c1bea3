/* What an op means: one record, whose hooks are all optional. Hooks see ops in their newest form. */
#pragma once

#include "base/layout.h"
#include "ir/attribute.h"
#include "kernels/spec.h"

typedef struct Emitter Emitter;

typedef enum { AMP_FP32, AMP_GRAY, AMP_LOW } AmpList;

/* What passes need to know of an op without knowing which it is. */
enum {
    OP_MATMUL_OR_CONV = 1 << 0, /* convolves, or multiplies matrices */
    OP_ELEMENTWISE = 1 << 1,    /* each result depends on the operands at its own index */
    OP_MOVES = 1 << 2,          /* only rearranges its operands' elements */
    OP_REDUCES = 1 << 3,        /* folds whole axes into a statistic */
    OP_SQUARES = 1 << 4,        /* raises its operand to a power */
    OP_MULTIPLIES = 1 << 5,
    OP_BOUNDED = 1 << 6,         /* its result is small however large the operand */
    OP_PERIODIC = 1 << 7,        /* takes an angle */
    OP_MAKES_POSITIONS = 1 << 8, /* makes positions or running sums */
    OP_RANKS = 1 << 9,           /* chooses by comparing scores */
    OP_COMPARES = 1 << 10,       /* tests values, giving a mask */
    OP_CONVERTS = 1 << 11,       /* takes its first operand in any type */
    OP_READS_SHAPE = 1 << 12,    /* ignores the elements of its operand */
    OP_IDENTITY = 1 << 13,       /* its result is its operand */
    OP_WINDOWED = 1 << 14,       /* its cost is set by attributes, so small operands do not make it cheap */
    OP_CLAMPS = 1 << 15,         /* its later operands are only bounds */
    OP_INTERNAL = 1 << 16,       /* ours, and only in the copy for execution */
    OP_EXPANDS_ALIKE = 1 << 17,  /* what `expand` does holds for other sizes too; see passes/trace.h */
    OP_ADDS = 1 << 18,           /* adds or subtracts its operands, so that they may cancel */
    OP_SUBTRACTS = 1 << 19,
    OP_ACTIVATES = 1 << 20, /* a nonlinearity such as networks put between their layers */
    OP_RECTIFIES = 1 << 21, /* gives its operand's magnitude */
    OP_LOGARITHM = 1 << 22,
    OP_LOOKS_UP = 1 << 23, /* picks rows of its first operand by the indices in its second */
    OP_QUANTIZES = 1 << 24,
    OP_DEQUANTIZES = 1 << 25,
    OP_SWIFT_LOOPS = 1 << 26, /* its `eval` is as fast as a kernel would be */
    OP_RANDOM = 1 << 27,      /* gives other results in each run */
    OP_UPDATES = 1 << 28,     /* if its result is given its first operand's memory, it writes only what changes */
    OP_QUANTIZED = 1 << 29,   /* a product of quantised operands */
    OP_INDEXES = 1 << 30,     /* it finds an index for each element, and so is several times as slow as a copy */
};

/* An attribute of ours for Softmax, in the copy for execution: a row of -inf gives zeros, and not NaN. */
#define HIDDEN_ROWS_TO_ZERO "hidden_rows_to_zero"

/* Likewise for Gather: rounding its table changes nothing. */
#define TABLE_IS_EXACT "table_is_exact"

#define SLOT(slot) (1U << (slot))

static inline bool slots_have(unsigned slots, int slot) {
    return slot < 32 && slots >> slot & 1;
}

/* How a node must change to mean the same from `opset` on. */
typedef struct {
    int opset;
    const char *moved[3];   /* attributes that become inputs 1, 2 and 3 */
    const char *dropped[2]; /* attributes that go, after `apply` has seen them */
    void (*apply)(Emitter *emitter, Node *node);
    bool (*possible)(const Node *node); /* if false, the node has no newer form */
} Upgrade;

/* How the runtime lets an op run its body. */
typedef struct BodyRunner {
    /* Takes a tensor for each of the body's inputs, and gives one for each output. They last until the next run, or
     * until `arena` is freed. */
    bool (*run)(const struct BodyRunner *runner, const Tensor *inputs, Arena *arena, const Tensor **outputs,
                Error *error);
} BodyRunner;

/* What an op does with its subgraphs, whose inputs and outputs line up with its own from the end. Each hook may be
 * NULL.
 */
typedef struct {
    /* The shape that the body sees of an operand. Without this hook it is unknown. */
    Shape (*input_shape)(const Node *node, int slot);
    /* The results are those of a body, as they are. */
    bool passes_results_on;
    /* Where no sizes can be inferred for a result: its rank, or UNKNOWN. */
    int (*result_rank)(const Node *node, int slot);
    /* The body's output that becomes this input in the next iteration, or UNKNOWN. */
    int (*feedback)(const Node *node, int body_input);
    /* Executes the node, whose only subgraph is "body", and allocates its results. */
    bool (*run)(const Node *node, const BodyRunner *body, const Tensor *in, Tensor *out, Arena *arena, Error *error);
} ControlFlow;

/* Arrays of tensors have an entry for every slot of the schema; one left out has TYPE_UNKNOWN. */
struct OpDef {
    const char *name;
    const char *domain;  /* NULL for the standard one */
    const char *aliases; /* Paddle's and MXNet's names, between spaces */
    AmpList amp, paddle; /* the default list, and the one in Paddle's preset */
    unsigned traits;
    unsigned shape_operands;      /* their values decide the results' shapes */
    unsigned expansion_reads;     /* further ones whose values `expand` looks at */
    unsigned passed_operands;     /* shape operands that an expansion which holds for other sizes hands on unread */
    unsigned addend_operands;     /* of a product: they are added to its sums */
    unsigned precise_operands;    /* stay fp32 in a bf16 node, where ONNX allows it */
    unsigned coordinate_operands; /* floats that are positions or sizes */
    unsigned state_operands;      /* a recurrence starts from them */
    unsigned statistic_operands;  /* constants that training must leave alone */

    /* Sets the result types that the schema cannot tell. */
    void (*types)(Node *node);
    /* Fails unless every run of the node can be executed. It goes by attributes, types, ranks and which operands are
     * there or known, in any form of the op; never by sizes. What is unknown fails. `infer` refuses no more. */
    bool (*supports)(const Node *node, Error *error);
    /* Validates, then sets the results' shapes. Operand shapes, and the values of shape operands, are known. */
    bool (*infer)(Node *node, Error *error);
    /* Multiply-adds, once shapes are known. */
    double (*work)(const Node *node);
    /* For an op whose result type is an attribute. */
    void (*retype)(Node *node, DType type);

    /* Turns the first operand's layout into that of a result. False if the operand must be made dense first. */
    bool (*view)(const Node *node, int slot, Layout *layout);
    /* Plain loops: folding, and the oracle for kernels. The results are allocated and zeroed. */
    bool (*eval)(const Node *node, const Tensor *in, const Tensor *out, Error *error);
    /* The same for an op that allocates its results, since their shapes depend on the data. */
    bool (*eval_dynamic_shape)(const Node *node, const Tensor *in, Tensor *out, Arena *arena, Error *error);
    /* Replaces the node's results by simpler ops. False if the node is to stay. */
    bool (*expand)(Emitter *emitter, Node *node);
    /* Says the op in standard ops, for any sizes: it may rest on types, on its operands' ranks and on the shapes of
     * weights. That gives it shapes, work and execution too; see ops/define.h. */
    void (*define)(Emitter *emitter, const Node *node, Value **results);
    /* Of a foreign op: NULL, or why the written file is to have its definition in its place. */
    const char *(*why_replaced)(const Node *node);
    /* Fills in a kernel spec. False if no kernel fits. */
    bool (*lower)(const Node *node, KernelSpec *spec);
    /* Emits dx for each operand from dy for each result. NULL is zero; dy[0] of a sole result is never NULL. */
    void (*grad)(Emitter *emitter, const Node *node, Value *const *dy, Value **dx);

    ControlFlow control;
    Upgrade upgrades[3];
    const void *family; /* what the hooks that several ops share need to know of this one */
};

static inline bool op_has(const Node *node, unsigned traits) {
    return node->op && node->op->traits & traits;
}

/* Whether the shapes of its results are known only once it has run. */
static inline bool op_is_dynamic(const OpDef *op) {
    return op->eval_dynamic_shape || op->control.run;
}

static inline const char *op_domain(const OpDef *op) {
    return op->domain ? op->domain : "";
}

/* By its exact name, or NULL. */
const OpDef *op_find(const char *domain, const char *name);
/* Every record, internal ones too; NULL past the end. */
const OpDef *op_at(int index);
bool op_is_executable(const OpDef *op);

#define OP(name) extern const OpDef op_##name;
#include "ops/registry.inc"
#undef OP
