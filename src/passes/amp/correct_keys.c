/* A constant that is added to all keys adds one number to all scores of a query, which a softmax ignores. Nothing in
 * training holds such a bias down, so it can dwarf the keys, and leave them few bits. It is taken out. */
#include "ir/clone.h"
#include "passes/amp/correct.h"
#include "passes/amp/weight_sizes.h"

/* Longer than any exporter's way. */
enum { LONGEST_WAY = 16 };

/* Whether the node does no more to the value than to cast it, or to scale it by one number. */
static bool only_scales(const Node *node, const Value *value) {
    if (node->op == &op_cast) return dtype_is_f32_or_bf16(node->outputs[0]->type);
    if (node->op != &op_mul && (node->op != &op_div || node->inputs[0] != value)) return false;
    const Shape *factor = &node->inputs[node->inputs[0] == value]->shape;
    return !factor->rank || (factor->rank == 1 && factor->dims[0] == 1);
}

static bool ends_in_softmax(const Value *scores) {
    for (int step = 0; step < LONGEST_WAY; step++) {
        const Node *node = value_element_reader(scores);
        if (!node || attributes_have_references(node)) return false;
        if (node->op == &op_softmax) {
            int64_t axis = attribute_int(node, "axis", graph_opset(node->graph) < 13 ? 1 : -1);
            return axis == -1 || axis == scores->shape.rank - 1;
        }
        if (node->op != &op_add && !only_scales(node, scores)) return false;
        scores = node->outputs[0];
    }
    return false;
}

static bool rearranges(const Node *node) {
    return node->op == &op_reshape || node->op == &op_transpose;
}

/* Whether the value becomes the right factor of scores, and nothing else. */
static bool becomes_keys(const Value *value) {
    for (int step = 0; step < LONGEST_WAY; step++) {
        const Node *node = value_element_reader(value);
        if (node && node->op == &op_matmul) return node->inputs[1] == value && ends_in_softmax(node->outputs[0]);
        if (!node || !(rearranges(node) || only_scales(node, value))) return false;
        value = node->outputs[0];
    }
    return false;
}

Node *keys_find_bias(const Layer *layer) {
    Node *node = layer->axis < 0 ? value_element_reader(layer->node->outputs[0]) : NULL;
    while (node && node->op == &op_cast) node = value_element_reader(node->outputs[0]);
    return node && node->op == &op_add && becomes_keys(node->outputs[0]) ? node : NULL;
}

/* Of a value that becomes keys: its elements from one key to the next, or 0 if its shapes do not tell. */
static int64_t find_key_stride(const Value *value) {
    if (!shape_is_known(&value->shape)) return 0;
    Layout layout = layout_dense(TYPE_F32, &value->shape);
    const Node *node = value_element_reader(value);
    for (; node && node->op != &op_matmul; node = value_element_reader(node->outputs[0])) {
        if (!shape_is_known(&node->outputs[0]->shape)) return 0;
        if (rearranges(node) && !node->op->view(node, 0, &layout)) return 0;
    }
    const int last = layout.shape.rank - 1;
    return last > 0 && layout.shape.dims[last] > 1 ? layout.strides[last] : 0;
}

static int64_t key_stride_if_larger(Corrector *corrector, int guess, const Value *keys) {
    /* Sound must be long to get through a model at all. */
    static const int factors[OTHER_GUESSES] = {125, 128};
    Guess *other = &corrector->guesses[guess];
    if (!other->model) {
        other->model = model_clone(corrector->pass->model);
        if (model_infer_larger(other->model, factors[guess], &(Error){0}))
            other->producers = graph_producers(other->model->graph, &corrector->pass->scratch);
    }
    const Node *twin = table_get(&other->producers, keys->name);
    return twin && becomes_keys(twin->outputs[0]) ? find_key_stride(twin->outputs[0]) : 0;
}

/* Whether every key has the same channels. A stride that rests on a guessed size might fit by chance, but not twice. */
static bool keys_are_rows(Corrector *corrector, const Value *keys, int64_t channels) {
    int64_t stride = keys->guessed ? 0 : find_key_stride(keys);
    if (!stride && key_stride_if_larger(corrector, 0, keys) == key_stride_if_larger(corrector, 1, keys))
        stride = key_stride_if_larger(corrector, 0, keys);
    return stride && stride % channels == 0;
}

/* Without samples, the bias is the mean, and the weights tell the rest for inputs of size 1. */
static const Means *guess_means(Pass *pass, const Layer *layer, const Value *keys, const float *bias) {
    double squares = 0;
    for (int64_t i = 0; i < layer->outputs; i++) squares += (double)bias[i] * bias[i];
    /* Usual weights give keys of about size 1, so a bias well below that is not worth reading them for. */
    if (squares < (double)layer->outputs / 16) return NULL;

    const double weight = weight_sizes_of(pass, layer->weights->source)->root_mean_square;
    Means means = {
        .tensor = keys->name,
        .axis = -1,
        .share = squares / (squares + weight * weight * (double)(layer->inputs * layer->outputs)),
        .count = layer->outputs,
        .values = bias,
    };
    return arena_copy(pass->arena, &means, sizeof means);
}

void keys_centre(Corrector *corrector, const Layer *layer) {
    Pass *pass = corrector->pass;
    Node *biasing = keys_find_bias(layer);
    if (!biasing || biasing->outputs[0]->type != TYPE_F32) return;
    const Decision *decision = decision_of(pass->rewrite, biasing);
    const int slot = value_source_weight(biasing->inputs[0]) ? 0 : 1;
    const float *bias = vector_read(biasing->inputs[slot], 0, layer->outputs, pass->arena);
    if (!bias || !decision || decision->rule < RULE_PROTECTION) return;

    const Means *measured = means_measured(corrector, biasing->outputs[0], -1, layer->outputs);
    const Means *means = measured ? measured : guess_means(pass, layer, biasing->outputs[0], bias);
    if (!means || !(means->share >= CENTRED_SHARE) || !keys_are_rows(corrector, biasing->outputs[0], layer->outputs))
        return;

    double *rest = NEW_ARRAY(&pass->scratch, double, layer->outputs);
    for (int64_t i = 0; i < layer->outputs; i++) rest[i] = (double)bias[i] - means->values[i];
    PUSH(&pass->scratch, corrector->replaced, biasing->inputs[slot]);
    node_set_input(biasing, slot, vector_emit(layer, "key_bias", TYPE_F32, 1, rest, layer->outputs));
    PUSH(pass->arena, pass->rewrite->corrections,
         (Correction){.product = node_label(layer->node),
                      .reason = "its keys lose their means, which the softmax ignores",
                      .means = means,
                      .source = measured ? MEANS_FROM_SAMPLES : MEANS_FROM_GRAPH,
                      .centres = true});
}
