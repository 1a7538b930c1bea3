/* What a kernel is to compute, as plain data. Ops fill these in; they know nothing else of the kernels. */
#pragma once

#include "base/arena.h"
#include "base/parallel.h"
#include "base/shape.h"

enum { MAP_MAX_OPERANDS = 8, MAP_MAX_INSTRUCTIONS = 32 };

/* Instructions of an elementwise program, on fp32 registers. Truth is 1 or 0. */
typedef enum {
    MAP_CONSTANT, /* alpha */

    MAP_COPY,
    MAP_ROUND_BF16,
    MAP_NEG,
    MAP_ABS,
    MAP_SIGN,
    MAP_NOT,
    MAP_IS_NAN,
    MAP_SQRT,
    MAP_RECIPROCAL,
    MAP_EXP,
    MAP_LOG,
    MAP_SIN,
    MAP_COS,
    MAP_TAN,
    MAP_ATAN,
    MAP_ASIN,
    MAP_ACOS,
    MAP_SINH,
    MAP_COSH,
    MAP_ASINH,
    MAP_ACOSH,
    MAP_ATANH,
    MAP_EXPM1,
    MAP_LOG1P,
    MAP_FLOOR,
    MAP_CEIL,
    MAP_ROUND,
    MAP_TANH,
    MAP_SIGMOID,
    MAP_ERF,
    MAP_GELU,
    MAP_GELU_TANH,
    MAP_SWISH,        /* x * sigmoid(alpha * x) */
    MAP_HARD_SIGMOID, /* alpha * x + beta, clipped to [0, 1] */
    MAP_HARD_SWISH,   /* x times that */
    MAP_RELU,
    MAP_LEAKY_RELU, /* slope alpha */
    MAP_CLIP,       /* to [alpha, beta] */
    MAP_ELU,        /* beta * (x > 0 ? x : alpha * (exp(x) - 1)) */
    MAP_SOFTPLUS,
    MAP_MISH,

    MAP_ADD,
    MAP_SUB,
    MAP_MUL,
    MAP_DIV,
    MAP_POW,
    MAP_MIN,
    MAP_MAX,
    MAP_PRELU,
    MAP_EQUAL,
    MAP_LESS,
    MAP_LESS_OR_EQUAL,
    MAP_GREATER,
    MAP_GREATER_OR_EQUAL,
    MAP_XOR,

    MAP_SELECT,
} MapOp;

/* Register i holds operand i, and register MAP_MAX_OPERANDS + i the result of instruction i. */
typedef struct {
    MapOp op;
    int in[3];
    float alpha, beta;
    bool was_bf16; /* of a constant: it was stored so, and may stand for a number nearby */
} MapInstruction;

/* The last instruction gives the result. */
typedef struct {
    int count;
    MapInstruction code[MAP_MAX_INSTRUCTIONS];
} MapProgram;

static inline int map_arity(MapOp op) {
    switch (op) {
    case MAP_CONSTANT: return 0;
    case MAP_ADD:
    case MAP_SUB:
    case MAP_MUL:
    case MAP_DIV:
    case MAP_POW:
    case MAP_MIN:
    case MAP_MAX:
    case MAP_PRELU:
    case MAP_EQUAL:
    case MAP_LESS:
    case MAP_LESS_OR_EQUAL:
    case MAP_GREATER:
    case MAP_GREATER_OR_EQUAL:
    case MAP_XOR: return 2;
    case MAP_SELECT: return 3;
    default: return 1;
    }
}

/* Whether a program only hands on its first operand. */
static inline bool map_is_copy(const MapProgram *program) {
    return program->count == 1 && program->code[0].op == MAP_COPY && !program->code[0].in[0];
}

/* Whether it only multiplies its first two. */
static inline bool map_is_product(const MapProgram *program) {
    const MapInstruction *only = program->code;
    return program->count == 1 && only->op == MAP_MUL && only->in[0] + only->in[1] == 1;
}

/* Returns the register of the result. */
static inline int map_append(MapProgram *program, MapInstruction instruction) {
    program->code[program->count] = instruction;
    return MAP_MAX_OPERANDS + program->count++;
}

/* A window sliding over the axes after batch and channel. Dilation counts from 1, as in ONNX. */
typedef struct {
    int rank;
    int64_t groups;
    int64_t size[MAX_RANK], strides[MAX_RANK], dilations[MAX_RANK], pad_begin[MAX_RANK], pad_end[MAX_RANK];
} Window;

typedef enum { REDUCE_SUM, REDUCE_MEAN, REDUCE_MAX, REDUCE_MIN } Reduction;

/* With the operands of each, in order. */
typedef enum {
    KERNEL_MAP,              /* those of `program`, broadcast to the result */
    KERNEL_MATMUL,           /* a, b, each of rank 2 or more */
    KERNEL_CONV,             /* x, weights, [bias] */
    KERNEL_CONV_DATA_GRAD,   /* dy, weights; this is also the transposed convolution */
    KERNEL_CONV_WEIGHT_GRAD, /* x, dy; gives the gradients of the weights and of the bias */
    KERNEL_POOL,             /* x */
    KERNEL_POOL_GRAD,        /* x, dy */
    KERNEL_SOFTMAX,          /* x */
    KERNEL_NORM,             /* x, [scale], [bias], over the axes from `axis` on */
    KERNEL_REDUCE,           /* x */
    KERNEL_MOMENTS,          /* a, b, of one shape; gives the sums of a b and of (a b)^2 */
    KERNEL_CONCAT,           /* the parts */
    KERNEL_GATHER,           /* data, indices */
    KERNEL_INDEXED,          /* data, indices, [updates]; `axis` counts the batch axes if it is by tuples */
    KERNEL_RANKING,          /* x; gives the best along `axis`, and their indices; or the indices alone */
    KERNEL_ATTENTION,        /* see AttentionOperand */
    KERNEL_CACHE_WRITE,      /* cache, new tokens, starts; see ops/cache_write.c */
} KernelKind;

static inline bool cache_check_start(int64_t start, int64_t tokens, int64_t length, Error *error) {
    return (start >= 0 && start <= length - tokens) ||
           FAIL(error, "%lld new tokens after %lld do not fit a cache of %lld", (long long)tokens, (long long)start,
                (long long)length);
}

/* Up to this many queries, attention is bound by reading the keys and values, and a cast of them would double that. */
enum { FEW_QUERIES = 4 };

/* How far from its own position a query sees keys. A negative size leaves that side open. */
enum { OPEN = -1 };
typedef struct {
    int64_t behind, ahead;
} KeyWindow;

/* Those among the first `length` that a query sees, if the first query stands at `start`. Any numbers are allowed. */
static inline Range window_keys(KeyWindow window, int64_t start, int64_t query, int64_t length) {
    const int64_t far = (int64_t)1 << 60;
    int64_t position = clamp(start, -far, far) + query;
    length = MAX(length, 0);
    int64_t first = window.behind < 0 ? 0 : clamp(position - MIN(window.behind, far), 0, length);
    int64_t end = window.ahead < 0 ? length : clamp(position + MIN(window.ahead, far) + 1, first, length);
    return (Range){first, end - first};
}

/* The result is softmax(scores) * values, where scores = (visible ? scale * queries * keys + bias : bias) + band.
 *
 * The first six are [batch, heads, rows, columns], so the keys are transposed. The batch broadcasts, and an operand
 * with fewer heads than the result has one for each group of neighbouring ones. The masks broadcast along
 * any axis and may be left out, though the others need the bias. With `starts` there is a band, as in ops/band.c. */
typedef enum {
    ATTENTION_QUERIES,
    ATTENTION_KEYS,
    ATTENTION_VALUES,
    ATTENTION_BIAS,
    ATTENTION_CEILING, /* the bias is lowered to it; neither is ever above zero then */
    ATTENTION_VISIBLE,
    ATTENTION_STARTS,
    ATTENTION_LENGTHS,
    ATTENTION_OPERANDS,
} AttentionOperand;

typedef struct KernelSpec {
    KernelKind kind;
    MapProgram program;
    Window window;
    Reduction reduction; /* of a pool and a ranking too */
    bool count_padding;  /* of an average pool */
    int axis;
    unsigned axes;       /* bit i: axis i is reduced */
    bool by_tuples;      /* an index is a tuple that names a slice */
    bool adds;           /* of a scatter */
    bool prefers_last;   /* of equals, in a ranking */
    bool grows_in_place; /* of a cache write: the cache's strides leave room for the result */
    bool log;            /* of a softmax */
    bool centred;        /* a layer norm, as opposed to an RMS norm */
    float epsilon;
    float scale;              /* of attention scores */
    KeyWindow key_window;     /* of attention with a band */
    bool hidden_rows_to_zero; /* of attention and a softmax: scores that are all -inf give zeros */
    bool nan_rows_to_zero;    /* of attention: so do any whose softmax is NaN */
} KernelSpec;
