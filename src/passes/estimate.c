/* Needs: an inferred model, which it does not change. */
#include "passes/estimate.h"

#include "ops/infer.h"

typedef struct {
    NodeWork *by_node;
    bool sizes_from_data; /* some node so far has shapes that depend on data */
    bool is_guess;
    double rows; /* how often the last product of known shapes used each element of its weight */
} Estimator;

/* Shapes taken from declarations need not fit each other, so only what `infer` accepts is counted. */
static bool work_from_shapes(const Node *node, double *work, double *terms) {
    enum { MOST_RESULTS = 4 }; /* of any product */
    if (!node_can_infer(node) || node->output_count > MOST_RESULTS) return false;
    Node trial = *node;
    Value results[MOST_RESULTS] = {0}, *outputs[MOST_RESULTS];
    for (int slot = 0; slot < MOST_RESULTS; slot++) outputs[slot] = &results[slot];
    trial.outputs = outputs;

    if (!node->op->infer(&trial, &(Error){0}) || !shape_check(&results[0].shape, &(Error){0})) return false;
    *work = node->op->work(&trial);
    *terms = *work / (double)MAX(shape_count(&results[0].shape), 1);
    return true;
}

/* Without shapes, a product is taken to have as many rows as the one before it. */
static void estimate_node(Estimator *estimator, const Node *node) {
    NodeWork *own = &estimator->by_node[node->id];
    const Value *weight = node_input(node, 1);
    bool has_weight = weight && shape_is_known(&weight->shape) && shape_count(&weight->shape);
    double size = has_weight ? (double)shape_count(&weight->shape) : 1;

    double work = size * estimator->rows;
    bool known = work_from_shapes(node, &work, &own->terms);
    if (known && has_weight && value_is_constant(weight)) estimator->rows = MAX(work / size, 1);
    own->work += work;
    /* How often a subgraph runs depends on the data too. */
    estimator->is_guess |= !known || estimator->sizes_from_data || node->graph->owner;
}

static bool takes_sizes_from_data(const Node *node) {
    if (!node->op) return false;
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot] && slots_have(node->op->shape_operands, slot) && !node->inputs[slot]->known) return true;
    return op_is_dynamic(node->op) && node_output(node, 0) && !node->outputs[0]->known;
}

static void estimate_graph(Estimator *estimator, const Graph *graph) {
    EACH_NODE (node, graph) {
        estimator->sizes_from_data |= takes_sizes_from_data(node);
        if (node->op && node->op->work) estimate_node(estimator, node);
        EACH_BODY (body, node) estimate_graph(estimator, body);
        if (node->callee) estimate_graph(estimator, node->callee->body);
    }
}

NodeWork *estimate_work(const Model *model, Arena *arena, bool *is_guess) {
    Estimator estimator = {.by_node = NEW_ARRAY(arena, NodeWork, model->node_count), .rows = 1};
    estimate_graph(&estimator, model->graph);
    *is_guess = estimator.is_guess;
    return estimator.by_node;
}

double *estimate_elements(const Model *model, Arena *arena) {
    double *elements = NEW_ARRAY(arena, double, model->value_count);
    Values values = model_values(model, arena);
    for (int i = 0; i < values.count; i++) {
        const Value *value = values.items[i];
        double *own = &elements[value->id];
        *own = shape_is_known(&value->shape) ? (double)shape_count(&value->shape) : 1;
        if (shape_is_known(&value->shape) || !value->producer) continue;
        for (int slot = 0; slot < value->producer->input_count; slot++) {
            Value *operand = value->producer->inputs[slot];
            if (operand && !value_source_weight(operand)) *own = MAX(*own, elements[operand->id]);
        }
    }
    return elements;
}
