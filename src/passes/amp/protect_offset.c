/* A constant far larger than the signal that it is added to leaves that signal few of bf16's eight bits. Either it is
 * to cancel later, or it cancels an offset that the inputs have; the weights show both. */
#include "passes/amp/hazards.h"

#include <math.h>

/* An offset this many times the signal costs it half of its bits. */
enum { DWARFING = 16 };
/* Trained biases are below this, whatever the weights beside them, which then need not be read. */
enum { ORDINARY_BIAS = 4 };

static void add_squares(void *sum, Bytes piece) {
    Tensor numbers = {.type = TYPE_F32, .data = (void *)piece.data};
    for (size_t at = 0; at < piece.size / sizeof(float); at++) {
        double number = tensor_get(&numbers, (int64_t)at);
        *(double *)sum += number * number;
    }
}

/* Of the fp32 constant that a value is, or is a rearrangement of. Else 0. */
static double root_mean_square(Value *value) {
    enum { MOST_MOVES = 4 };
    for (int i = 0; i < MOST_MOVES; i++)
        if (value && value->producer && op_has(value->producer, OP_MOVES) && !op_has(value->producer, OP_LOOKS_UP))
            value = value->producer->inputs[0];
    if (!value || !value_is_constant(value) || value->type != TYPE_F32) return 0;

    double squares = 0;
    constant_stream(value->constant, add_squares, &squares);
    return sqrt(squares / fmax((double)shape_count(&value->shape), 1));
}

/* The size of a product's sums for operands of size 1, which is also assumed of what no product with weights makes. */
static double signal_of(const Hazards *hazards, const Node *node) {
    double terms = node ? facts_count_terms(hazards->facts, node) : 0;
    double weight = terms ? fmax(root_mean_square(node->inputs[0]), root_mean_square(node->inputs[1])) : 0;
    return weight ? weight * sqrt(terms) : 1;
}

static bool reads_raw_inputs(const Hazards *hazards, const Node *node) {
    return node && op_has(node, OP_MATMUL_OR_CONV) && !flood_has_operand(&hazards->facts->features, node);
}

/* `maker` gives the signal, and may be NULL. */
static bool dwarfs(const Hazards *hazards, Value *constant, const Node *maker) {
    double offset = root_mean_square(constant);
    if (!(offset > ORDINARY_BIAS)) return false;
    /* Raw inputs have any scale, so there the weights tell little; but a layer's sums are meant to be near 1. */
    if (reads_raw_inputs(hazards, maker) && offset > DWARFING) return true;
    return offset > DWARFING * signal_of(hazards, maker);
}

/* The node that makes the signal to which this one adds a large constant; else NULL. */
static const Node *find_dwarfed(const Hazards *hazards, const Node *node) {
    if (op_has(node, OP_MATMUL_OR_CONV)) {
        for (int slot = 0; slot < node->input_count; slot++)
            if (slots_have(node->op->addend_operands, slot) && dwarfs(hazards, node->inputs[slot], node)) return node;
        return NULL;
    }
    if (!op_has(node, OP_ADDS) || node->input_count != 2) return NULL;

    bool constant_first = hazards->facts->fixed[node->inputs[0]->id];
    Value *constant = node->inputs[constant_first ? 0 : 1], *signal = node->inputs[constant_first ? 1 : 0];
    if (!flood_has(&hazards->facts->features, signal)) return NULL;
    const Node *maker = value_arithmetic_behind(signal);
    if (!dwarfs(hazards, constant, maker)) return NULL;
    return maker ? maker : node;
}

/* Up to where the offset may be gone: a subtraction, a norm, a softmax, or a product, which must read it unrounded. */
static bool protect_carrier(void *context, const Node *node, int slot, const Node *origin) {
    (void)slot;
    Hazards *hazards = context;
    if (op_has(node, OP_READS_SHAPE)) return false;
    hazards_protect(hazards, node, origin);
    return !op_has(node, OP_MATMUL_OR_CONV | OP_BOUNDED | OP_SUBTRACTS) && !hazards->facts->normalizes[node->id];
}

/* In 1 - sigmoid(x), the 1 is the offset. */
static bool complements_a_gate(const Hazards *hazards, const Node *node) {
    if (!op_has(node, OP_SUBTRACTS) || !hazards->facts->fixed[node->inputs[0]->id]) return false;
    const Node *gate = value_arithmetic_behind(node->inputs[1]);
    return gate && op_has(gate, OP_BOUNDED) && op_has(gate, OP_ELEMENTWISE);
}

void protect_offset(Hazards *hazards) {
    Flood carriers = flood_create(&hazards->facts->flow), sources = flood_create(&hazards->facts->flow);
    for (int i = 0; i < hazards->facts->nodes.count; i++) {
        const Node *node = hazards->facts->nodes.items[i];
        const Node *maker = find_dwarfed(hazards, node);
        if (!maker && !complements_a_gate(hazards, node)) continue;
        hazards_protect(hazards, node, node);
        flood_add_operands(&sources, node, node);

        /* A first product's bias is a scaler that was folded into it: there the offset is in the inputs, and ends. */
        if (reads_raw_inputs(hazards, maker)) {
            hazards_protect(hazards, maker, node);
            flood_add_operands(&sources, maker, node);
        } else if (maker) {
            flood_add_results(&carriers, node, node);
        }
    }
    flood_forward(&carriers, protect_carrier, hazards);
    hazards_protect_upstream(hazards, &sources);
}
