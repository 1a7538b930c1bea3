/* Needs: a resolved model. Guarantees: each value's type and shape where they can be found.
 *
 * The rewriter needs sizes only to weigh casts, so it does not reason about symbolic dimensions: it gives each a
 * typical size and folds the shape arithmetic, exactly as the runtime does with the real sizes. */
#include "ir/clone.h"
#include "ops/emit.h"
#include "ops/schema.h"
#include "ops/upgrade.h"
#include "passes/passes.h"

typedef struct {
    Arena arena;
    Table symbols;   /* name to size */
    Table arguments; /* id of a function's input to a Value that says what all its callers agree on */
    int64_t factor;  /* of each typical size */
    Error *error;
} Inference;

static bool infer_graph(Inference *inference, Graph *graph);

static int64_t typical_size(int axis, int rank, const char *symbol) {
    enum { TOKENS = 128, CHANNELS = 3, PIXELS = 224, VOXELS = 32 };
    if ((symbol && strcasestr(symbol, "batch")) || (!axis && rank > 1)) return 1;
    if (rank < 4 || (symbol && (strcasestr(symbol, "seq") || strcasestr(symbol, "len")))) return TOKENS;
    if (axis == 1) return CHANNELS;
    return rank == 4 ? PIXELS : VOXELS;
}

/* Fills in, from the declaration, what is still unknown. */
static void adopt_declaration(Inference *inference, Value *value) {
    const Declaration *declared = value->declared;
    if (!declared) return;
    if (!value->type || value->type == TYPE_OPAQUE) {
        value->type = declared->type ? declared->type : value->type;
        value->element = declared->element;
    }

    if (value->shape.rank != UNKNOWN || declared->shape.rank == UNKNOWN) return;
    value->shape = declared->shape;
    value->guessed = !value->is_input || !shape_is_known(&value->shape);
    for (int axis = 0; axis < value->shape.rank; axis++) {
        int64_t *dim = &value->shape.dims[axis];
        const char *symbol = declared->symbols ? declared->symbols[axis] : NULL;
        if (*dim != UNKNOWN) continue;
        *dim = inference->factor * typical_size(axis, value->shape.rank, symbol);
        if (!symbol) continue;
        void **first = table_slot(&inference->symbols, &inference->arena, symbol);
        if (!*first) *first = arena_copy(&inference->arena, dim, sizeof *dim);
        *dim = *(int64_t *)*first;
    }
    if (!shape_check(&value->shape, &(Error){0})) value->shape = UNKNOWN_SHAPE;
}

static void assume_like(Value *value, const Value *source, bool with_shape) {
    value->type = source ? source->type : TYPE_UNKNOWN;
    value->element = source ? source->element : TYPE_UNKNOWN;
    value->shape = source && with_shape ? source->shape : UNKNOWN_SHAPE;
    value->known = NULL;
    value->guessed = true;
}

/* A body's inputs and outputs line up with its owner's from the end. */
static void enter_body(const Node *node, const Graph *body) {
    int shift = node->input_count - body->inputs.count;
    for (int i = 0; i < body->inputs.count; i++) {
        Value *input = body->inputs.items[i];
        bool stated = input->declared && input->declared->type;
        const Value *operand = i + shift >= 0 && !stated ? node->inputs[i + shift] : NULL;
        assume_like(input, operand, false);
        if (operand && node->op && node->op->control.input_shape)
            input->shape = node->op->control.input_shape(node, i + shift);
    }
}

/* The first body gives the results their types, and the others must agree with it on their ranks. */
static void leave_body(const Node *node, const Graph *body) {
    int shift = body->sink->input_count - node->output_count;
    bool is_first = body == node_next_body(node, NULL);
    for (int slot = MAX(-shift, 0); slot < node->output_count; slot++) {
        Value *result = node->outputs[slot];
        const Value *given = body->sink->inputs[slot + shift];
        if (!result || result->type == TYPE_OPAQUE) continue;
        if (is_first) assume_like(result, given, node->op && node->op->control.passes_results_on);
        if (result->shape.rank != given->shape.rank) result->shape = UNKNOWN_SHAPE;
    }
}

static bool infer_bodies(Inference *inference, Node *node) {
    EACH_BODY (body, node) {
        enter_body(node, body);
        if (!infer_graph(inference, body)) return false;
        leave_body(node, body);
    }
    return true;
}

static void merge_argument(Inference *inference, const Value *input) {
    void **entry = table_slot_bytes(&inference->arguments, &inference->arena, &input->id, sizeof input->id);
    if (!*entry) *entry = arena_copy(&inference->arena, input, sizeof *input);
    Value *agreed = *entry;
    if (agreed->type != input->type) agreed->type = TYPE_UNKNOWN;
    if (agreed->shape.rank != input->shape.rank) agreed->shape = UNKNOWN_SHAPE;
}

static bool infer_call(Inference *inference, Node *node) {
    Graph *body = node->callee->body;
    for (int i = 0; i < body->inputs.count; i++) {
        assume_like(body->inputs.items[i], node_input(node, i), true);
        merge_argument(inference, body->inputs.items[i]);
    }
    if (!infer_graph(inference, body)) return false;
    for (int slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot]) assume_like(node->outputs[slot], body->sink->inputs[slot], true);
    return true;
}

/* Infers an upgraded copy, so that no op's hooks need to know its history. */
static bool infer_old_form(Node *node, int opset, Error *error) {
    Graph *graph = node->graph;
    Node *before = node->previous;
    int initializers = graph->initializers.count;
    Arena scratch = {0};
    Cloner cloner = {.scratch = &scratch};
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot]) cloner_bind(&cloner, node->inputs[slot], node->inputs[slot]);
    Node *copy = clone_node(&cloner, node, graph, node);
    Emitter emitter = emitter_at(copy, error);
    node_upgrade(&emitter, copy, opset, NEWEST_OPSET);
    bool ok = !emitter.failed && node_infer(copy, error);

    for (int slot = 0; ok && slot < copy->output_count; slot++) {
        if (!node->outputs[slot]) continue;
        node->outputs[slot]->shape = copy->outputs[slot]->shape;
        node->outputs[slot]->known = copy->outputs[slot]->known;
        node->outputs[slot]->guessed = copy->outputs[slot]->guessed;
    }

    while (node->previous != before) node_remove(node->previous);
    graph->initializers.count = initializers;
    arena_free(&scratch);
    return ok;
}

static bool infer_shapes(Node *node, Error *error) {
    int opset = graph_opset(node->graph);
    bool certain = node->graph == node->graph->model->graph;
    for (int slot = 0; slot < node->input_count; slot++) {
        if (!node->inputs[slot]) continue;
        value_learn(node->inputs[slot]);
        certain &= !node->inputs[slot]->guessed;
    }

    if (!node->op || node_upgrade_limit(node, opset, NEWEST_OPSET) < NEWEST_OPSET) return true;
    /* A misfit may come from a wrong guess, or lie in a branch that is never taken. */
    return (node_needs_upgrade(node, opset, NEWEST_OPSET) ? infer_old_form(node, opset, error)
                                                          : node_infer(node, error)) ||
           !certain || error->kind == ERROR_UNSUPPORTED;
}

static void forget_results(const Node *node) {
    for (int slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot] && !node->outputs[slot]->constant) assume_like(node->outputs[slot], NULL, false);
}

static bool infer_node(Inference *inference, Node *node) {
    int opset = graph_opset(node->graph);
    forget_results(node);
    if (op_has(node, OP_INTERNAL)) return node_infer(node, inference->error);
    if (schema_of(node) && !(node_infer_types(node, opset, inference->error) && infer_shapes(node, inference->error))) {
        if (opset <= NEWEST_OPSET && !schema_of(node)->foreign) return node_blame(node, inference->error);
        /* A newer opset, or ONNX Runtime, may allow what we know as a misfit, so the node passes through as unknown. */
        node->op = NULL;
        forget_results(node);
    }

    if (node->callee ? !infer_call(inference, node) : !infer_bodies(inference, node)) return false;
    for (int slot = 0; slot < node->output_count; slot++) {
        Value *value = node->outputs[slot];
        /* What a graph of an unknown op gives says nothing of what the op does. */
        if (value && !node->callee && !schema_of(node)) assume_like(value, NULL, false);
        if (value) adopt_declaration(inference, value);
    }
    return true;
}

static bool infer_graph(Inference *inference, Graph *graph) {
    for (int i = 0; i < graph->inputs.count; i++) adopt_declaration(inference, graph->inputs.items[i]);
    EACH_NODE (node, graph)
        if (!infer_node(inference, node)) return false;
    return true;
}

/* A body must hold for all its callers. Callers come first, since inferring one infers what it calls. */
static bool infer_function_bodies(Inference *inference, const Model *model) {
    for (int height = MAX_NESTING + 1; height > 0; height--)
        for (int f = 0; f < model->functions.count; f++) {
            const Function *function = model->functions.items[f];
            if ((function->height ? function->height : MAX_NESTING + 1) != height) continue;
            for (int i = 0; i < function->body->inputs.count; i++) {
                Value *input = function->body->inputs.items[i];
                assume_like(input, table_get_bytes(&inference->arguments, &input->id, sizeof input->id), true);
            }
            if (!infer_graph(inference, function->body)) return false;
        }
    return true;
}

static bool check_outputs(const Model *model, Error *error) {
    for (int slot = 0; slot < model->graph->sink->input_count; slot++) {
        const Value *value = model->graph->sink->inputs[slot];
        DType stated = value->declared ? value->declared->type : TYPE_UNKNOWN;
        if (stated && stated < TYPE_SEQUENCE && value->type < TYPE_SEQUENCE && stated != value->type && value->type)
            return FAIL(error, "%s: output \"%s\" is declared as %s, and computed as %s", model->path, value->name,
                        dtype_name(stated), dtype_name(value->type));
    }
    return true;
}

bool model_infer(Model *model, Error *error) {
    return model_infer_larger(model, 1, error);
}

bool model_infer_larger(Model *model, int factor, Error *error) {
    Inference inference = {.factor = factor, .error = error};
    for (int i = 0; i < model->graph->inputs.count; i++) {
        Value *input = model->graph->inputs.items[i];
        if (!input->constant) assume_like(input, NULL, false);
    }
    bool ok = infer_graph(&inference, model->graph) && infer_function_bodies(&inference, model) &&
              check_outputs(model, error);
    arena_free(&inference.arena);
    return ok;
}
