/* A convolutional network answers a blank input with one number for each channel, which follows from its weights and
 * biases alone. In its early layers, where rounding does most harm, that is near the mean on real inputs. */
#include "passes/amp/correct.h"

typedef struct {
    const Facts *facts;
    Arena *arena;
    Blank *blanks; /* by value id */
} Propagation;

static Blank allocate(const Propagation *propagation, int64_t count, int rank) {
    return (Blank){.values = NEW_ARRAY(propagation->arena, float, count), .count = count, .rank = rank};
}

/* The input is blank at zero, as normalised pictures are. But if some other level would cancel most of the first
 * layer's biases, they were trained to take that level out, and it is the input's mean. */
static Blank at_likely_level(Blank blank) {
    double squares = 0, slope_squares = 0, products = 0;
    for (int64_t i = 0; i < blank.count; i++) {
        squares += (double)blank.values[i] * blank.values[i];
        slope_squares += (double)blank.slopes[i] * blank.slopes[i];
        products += (double)blank.values[i] * blank.slopes[i];
    }
    if (2 * products * products > squares * slope_squares)
        for (int64_t i = 0; i < blank.count; i++)
            blank.values[i] -= (float)(products / slope_squares * blank.slopes[i]);
    return blank;
}

static float *respond(const Propagation *propagation, const Layer *layer, const float *means) {
    const double *sums = layer_respond(layer, means, propagation->arena).exact;
    float *floats = NEW_ARRAY(propagation->arena, float, layer->outputs);
    for (int64_t i = 0; i < layer->outputs; i++) floats[i] = (float)sums[i];
    return floats;
}

/* Sound and its spectra have no usual level. Large layers come late, and would take long to read. */
static Blank through_conv(const Propagation *propagation, Node *node) {
    enum { MOST_WEIGHTS = 1 << 18, PICTURE_RANK = 4 };
    Layer layer;
    if (!layer_read(node, &layer) || shape_count(&layer.weights->shape) > MOST_WEIGHTS ||
        !constant_in_fp32(layer.weights))
        return (Blank){0};
    const Value *input = value_before_cast(node->inputs[0]);
    const Flood *features = &propagation->facts->features;
    const bool is_first = layer.weights->shape.rank >= PICTURE_RANK && input->id < features->flow->value_count &&
                          !flood_has(features, input);
    const Blank *in = &propagation->blanks[node->inputs[0]->id];
    const float *bias = vector_read(node_input(node, 2), 0, layer.outputs, propagation->arena);
    if ((!is_first && in->count != layer.inputs) || (node_input(node, 2) && !bias)) return (Blank){0};

    Blank out = allocate(propagation, layer.outputs, layer.rank + 1);
    if (!is_first) out.values = respond(propagation, &layer, in->values);
    for (int64_t i = 0; bias && i < out.count; i++) out.values[i] += bias[i];
    if (!is_first) return out;

    float *ones = NEW_ARRAY(propagation->arena, float, layer.inputs);
    for (int64_t i = 0; i < layer.inputs; i++) ones[i] = 1;
    out.slopes = respond(propagation, &layer, ones);
    return at_likely_level(out);
}

/* Its shift is the mean itself. */
static Blank through_batch_norm(const Propagation *propagation, const Node *node, const Blank *in) {
    float *shift = vector_read(node_input(node, 2), 0, in->count, propagation->arena);
    return shift ? (Blank){.values = shift, .count = in->count, .rank = in->rank} : (Blank){0};
}

/* A number or a vector along the channels. It has no data if the operand is neither. */
static Tensor read_operand(const Propagation *propagation, Value *operand, const Blank *like) {
    const Blank *blank = &propagation->blanks[operand->id];
    Tensor tensor = {.type = TYPE_F32, .shape = SHAPE(like->count)};
    tensor.data = blank->count == like->count ? blank->values
                                              : vector_read(operand, like->rank - 2, like->count, propagation->arena);
    if (tensor.data) return tensor;
    return (Tensor){.type = TYPE_F32, .shape = SCALAR_SHAPE, .data = vector_read(operand, 0, 1, propagation->arena)};
}

static bool scales_or_shifts(const Node *node) {
    return op_has(node, OP_ADDS | OP_MULTIPLIES) && node->input_count == 2 &&
           (value_source_weight(node->inputs[0]) || value_source_weight(node->inputs[1]));
}

/* Evaluates such a node again, one level up. */
static Blank with_slopes(const Propagation *propagation, const Node *node, const Blank *like, Tensor *in, Blank out) {
    Blank brighter = allocate(propagation, like->count, like->rank);
    for (int64_t i = 0; i < like->count; i++) brighter.values[i] = like->values[i] + like->slopes[i];
    in[in[0].data == like->values ? 0 : 1].data = brighter.values;

    out.slopes = NEW_ARRAY(propagation->arena, float, out.count);
    node->op->eval(node, in, &(Tensor){.type = TYPE_F32, .shape = SHAPE(out.count), .data = out.slopes}, &(Error){0});
    for (int64_t i = 0; i < out.count; i++) out.slopes[i] -= out.values[i];
    return at_likely_level(out);
}

static Blank through_elementwise(const Propagation *propagation, const Node *node, const Blank *like) {
    enum { MOST_OPERANDS = 3 };
    Tensor in[MOST_OPERANDS] = {0};
    if (node->input_count > MOST_OPERANDS || node->op->amp != AMP_GRAY || !node->op->eval) return (Blank){0};
    for (int slot = 0; slot < node->input_count; slot++) {
        if (node->inputs[slot]) in[slot] = read_operand(propagation, node->inputs[slot], like);
        if (node->inputs[slot] && !in[slot].data) return (Blank){0};
    }
    Blank out = allocate(propagation, like->count, like->rank);
    Tensor result = {.type = TYPE_F32, .shape = SHAPE(out.count), .data = out.values};
    if (!node->op->eval(node, in, &result, &(Error){0})) return (Blank){0};
    return like->slopes && scales_or_shifts(node) ? with_slopes(propagation, node, like, in, out) : out;
}

static Blank through_concat(const Propagation *propagation, const Node *node, int rank) {
    enum { MOST_CHANNELS = 1 << 14 }; /* more than networks have; each Concat could double them */
    int64_t count = 0;
    for (int slot = 0; slot < node->input_count; slot++) {
        if (!node->inputs[slot] || !propagation->blanks[node->inputs[slot]->id].count) return (Blank){0};
        count += propagation->blanks[node->inputs[slot]->id].count;
    }
    if (count > MOST_CHANNELS) return (Blank){0};
    Blank out = allocate(propagation, count, rank);
    float *end = out.values;
    for (int slot = 0; slot < node->input_count; slot++) {
        const Blank *part = &propagation->blanks[node->inputs[slot]->id];
        end = mempcpy(end, part->values, (size_t)part->count * sizeof *end);
    }
    return out;
}

static bool keeps_channels(const Node *node) {
    const OpDef *op = node->op;
    const Shape *in = &node->inputs[0]->shape, *out = &node->outputs[0]->shape;
    if (op == &op_reduce_mean) return in->rank > 2 && out->rank == in->rank && out->dims[1] == in->dims[1];
    return op == &op_cast || op_has(node, OP_IDENTITY) || op == &op_max_pool || op == &op_average_pool ||
           op == &op_global_average_pool || op == &op_global_max_pool || op == &op_resize || op == &op_pad;
}

static Blank through(const Propagation *propagation, Node *node) {
    if (node->op == &op_conv) return through_conv(propagation, node);
    const Blank *in = &propagation->blanks[node->inputs[0]->id];
    if (!in->count && op_has(node, OP_ELEMENTWISE) && node_input(node, 1))
        in = &propagation->blanks[node->inputs[1]->id];
    if (!in->count) return (Blank){0};

    if (keeps_channels(node)) return *in;
    if (node->op == &op_batch_normalization) return through_batch_norm(propagation, node, in);
    if (node->op == &op_concat && attribute_int(node, "axis", 0) == 1)
        return through_concat(propagation, node, in->rank);
    return op_has(node, OP_ELEMENTWISE) ? through_elementwise(propagation, node, in) : (Blank){0};
}

static bool is_finite(const Blank *blank) {
    for (int64_t i = 0; i < blank->count; i++)
        if (!isfinite(blank->values[i])) return false;
    return true;
}

const Blank *means_of_blank_input(Pass *pass) {
    Arena *arena = &pass->scratch;
    const Propagation propagation = {
        .facts = pass->facts, .arena = arena, .blanks = NEW_ARRAY(arena, Blank, pass->model->value_count)};
    Nodes nodes = model_nodes(pass->model, arena);
    for (int i = 0; i < nodes.count; i++) {
        Node *node = nodes.items[i];
        const Value *result = node_output(node, 0);
        if (!node->op || !node_input(node, 0) || !result || !dtype_is_f32_or_bf16(result->type) ||
            attributes_have_references(node))
            continue;
        Blank blank = through(&propagation, node);
        if (is_finite(&blank)) propagation.blanks[result->id] = blank;
    }
    return propagation.blanks;
}
