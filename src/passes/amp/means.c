/* What is known of the mean of each channel that a layer reads: from samples, or from the norm before it. */
#include "passes/amp/correct.h"

const Means *means_measured(Corrector *corrector, const Value *value, int axis, int64_t count) {
    const Means *means = table_get(&corrector->measured, value->name);
    if (!means || means->axis != axis || means->count != count) return NULL;
    corrector->has_used_measured = true;

    Arena *arena = corrector->pass->arena;
    Means *copy = arena_copy(arena, means, sizeof *means);
    copy->tensor = value->name;
    copy->values = arena_copy(arena, means->values, (size_t)count * sizeof *means->values);
    return copy;
}

/* A norm makes each channel about normal, with its shift as the mean and its scale as the deviation. */
typedef struct {
    const float *shift, *scale;
} Normal;

/* Of a node with two operands, reads the one that is a vector, and gives what makes the other. */
static const Node *take_vector(const Node *node, const Layer *layer, const float **vector, Arena *arena) {
    for (int slot = 0; slot < 2; slot++) {
        *vector = vector_read(node->inputs[slot], layer->rank - 1, layer->inputs, arena);
        if (*vector) return value_before_cast(node->inputs[1 - slot])->producer;
    }
    return NULL;
}

static Normal read_spelled_out_norm(const Facts *facts, const Node *shifting, const Layer *layer, Arena *arena) {
    Normal normal = {0};
    const Node *scaling = take_vector(shifting, layer, &normal.shift, arena);
    const Node *dividing = scaling && scaling->op == &op_mul ? take_vector(scaling, layer, &normal.scale, arena) : NULL;
    bool is_norm = dividing && dividing->id < facts->rewrite->node_ids && facts->normalizes[dividing->id];
    return is_norm ? normal : (Normal){0};
}

static Normal read_norm(const Facts *facts, const Node *node, const Layer *layer, Arena *arena) {
    if (node->op == &op_add) return read_spelled_out_norm(facts, node, layer, arena);
    bool along_last = node->op == &op_layer_normalization;
    bool along_second = node->op == &op_batch_normalization || node->op == &op_instance_normalization ||
                        node->op == &op_group_normalization;
    bool is_matrix = node->outputs[0]->shape.rank == 2;
    if (layer->axis < 0 ? !along_last && !(along_second && is_matrix) : !along_second) return (Normal){0};
    return (Normal){.shift = vector_read(node_input(node, 2), 0, layer->inputs, arena),
                    .scale = vector_read(node_input(node, 1), 0, layer->inputs, arena)};
}

typedef struct {
    double mean, square;
} Moments;

static Moments rectified_moments(double mean, double deviation) {
    if (!deviation) return (Moments){fmax(mean, 0), fmax(mean, 0) * fmax(mean, 0)};
    const double z = mean / deviation, above = erfc(-z * M_SQRT1_2) / 2, density = exp(-z * z / 2) / sqrt(2 * M_PI);
    return (Moments){.mean = mean * above + deviation * density,
                     .square = (mean * mean + deviation * deviation) * above + mean * deviation * density};
}

/* The bound above, if the node is a Relu or a Clip at zero; else NAN. */
static double ceiling_of(const Node *node, Arena *arena) {
    if (node->op == &op_relu) return INFINITY;
    double bounds[2] = {NAN, INFINITY};
    for (int i = 0; node->op == &op_clip && i < 2; i++) {
        const float *bound = vector_read(node_input(node, 1 + i), 0, 1, arena);
        if (bound) bounds[i] = *bound;
    }
    return bounds[0] == 0 && bounds[1] > 0 ? bounds[1] : NAN;
}

static Moments moments_of(double mean, double deviation, double ceiling) {
    if (isnan(ceiling)) return (Moments){mean, mean * mean + deviation * deviation};
    Moments moments = rectified_moments(mean, deviation);
    if (isinf(ceiling)) return moments;
    Moments excess = rectified_moments(mean - ceiling, deviation);
    return (Moments){moments.mean - excess.mean, moments.square - excess.square - 2 * ceiling * excess.mean};
}

const Means *means_from_norm(const Corrector *corrector, const Layer *layer) {
    Pass *pass = corrector->pass;
    const Value *input = value_before_cast(layer->node->inputs[0]);
    const Node *norm = input->producer;
    if (!norm) return NULL;
    const double ceiling = ceiling_of(norm, &pass->scratch);
    if (!isnan(ceiling)) norm = value_before_cast(norm->inputs[0])->producer;
    const Normal normal = norm ? read_norm(pass->facts, norm, layer, &pass->scratch) : (Normal){0};
    if (!normal.shift || !normal.scale) return NULL;

    float *values = NEW_ARRAY(pass->arena, float, layer->inputs);
    double of_means = 0, squares = 0;
    for (int64_t i = 0; i < layer->inputs; i++) {
        Moments moments = moments_of(normal.shift[i], fabsf(normal.scale[i]), ceiling);
        values[i] = (float)moments.mean;
        of_means += moments.mean * moments.mean;
        squares += moments.square;
    }
    Means means = {.tensor = input->name,
                   .axis = layer->axis,
                   .share = of_means / squares,
                   .count = layer->inputs,
                   .values = values};
    return isfinite(means.share) ? arena_copy(pass->arena, &means, sizeof means) : NULL;
}
