/* The public functions that tell what a model holds. */
#include "api/handles.h"

const char *bf16r_model_input(const bf16r_model *model, size_t index) {
    const Values *inputs = &model->model->graph->inputs;
    return index < (size_t)inputs->count ? inputs->items[index]->name : NULL;
}

const char *bf16r_model_output(const bf16r_model *model, size_t index) {
    const Node *sink = model->model->graph->sink;
    return index < (size_t)sink->input_count ? sink->inputs[index]->name : NULL;
}

const char *bf16r_model_file(const bf16r_model *model, size_t index) {
    return index < (size_t)model->model->files.count ? model->model->files.items[index].path : NULL;
}

static void give_type(const Value *value, bf16r_type *type, int *rank, const int64_t **dims,
                      const char *const **symbols) {
    const Shape *shape = value->declared ? &value->declared->shape : &value->shape;
    if (type) *type = (bf16r_type)value->type;
    if (rank) *rank = shape->rank;
    if (dims) *dims = shape->dims;
    if (symbols) *symbols = value->declared ? value->declared->symbols : NULL;
}

bf16r_error *bf16r_model_input_type(const bf16r_model *model, size_t index, bf16r_type *type, int *rank,
                                    const int64_t **dims, const char *const **symbols, int *has_default) {
    Error error;
    if (!bf16r_model_input(model, index))
        return api_outcome(FAIL_USAGE(&error, "there is no input %zu", index), &error);
    const Value *input = model->model->graph->inputs.items[index];
    give_type(input, type, rank, dims, symbols);
    if (has_default) *has_default = input->constant != NULL;
    return NULL;
}

bf16r_error *bf16r_model_output_type(const bf16r_model *model, size_t index, bf16r_type *type, int *rank,
                                     const int64_t **dims, const char *const **symbols) {
    Error error;
    if (!bf16r_model_output(model, index))
        return api_outcome(FAIL_USAGE(&error, "there is no output %zu", index), &error);
    give_type(model->model->graph->sink->inputs[index], type, rank, dims, symbols);
    return NULL;
}

static void list_nodes(bf16r_model *model) {
    pthread_mutex_lock(&model->lock);
    if (!model->obstacles) {
        EACH_NODE (node, model->model->graph) PUSH(&model->arena, model->nodes, node);
        model->obstacles = model_node_obstacles(model->model, &model->arena);
    }
    pthread_mutex_unlock(&model->lock);
}

const char *bf16r_model_node(const bf16r_model *model, size_t index, const char **op, const char **obstacle) {
    list_nodes((bf16r_model *)model);
    if (index >= (size_t)model->nodes.count) return NULL;
    if (op) *op = model->nodes.items[index]->type;
    if (obstacle) *obstacle = model->obstacles[index];
    return node_label(model->nodes.items[index]);
}
