/* Recording and replaying. The facts are nodes of a graph of their own, whose operands are the terms' values. */
#include "passes/trace.h"

#include "ir/clone.h"
#include "ops/infer.h"

/* One of the numbers that occur as dimensions. */
typedef struct {
    int64_t recorded, now;
    int replay; /* that set `now` */
    bool varies;
} Size;

typedef struct {
    Tensor recorded, now; /* without data, for a term that is only a shape */
    Size *sizes[MAX_RANK];
    Value *value;
    int replay;
    bool pinned, varies;
} Term;

/* What the trace has of one value. `contents` is NULL unless it is known. */
typedef struct {
    Term *shape, *contents;
} Terms;

typedef struct {
    Node *node;
    Term **operands;
    Terms *results;
    bool is_too_large; /* to be folded, which it would be otherwise */
} Fact;

typedef struct {
    int index;
    Terms terms;
} Input;

struct Trace {
    Model *model;
    Table sizes, terms, facts_seen, of_values;
    LIST(Term *) all_terms;
    LIST(Fact) facts;
    LIST(Input) inputs;
    Key key;
    int replay;
    bool knows_what_varies;
    Arena folded; /* in the last replay */
};

static Arena *arena_of(const Trace *trace) {
    return &trace->model->arena;
}

Trace *trace_create(const Model *like) {
    Model *model = model_create_like(like);
    Trace *trace = NEW(&model->arena, Trace);
    trace->model = model;
    return trace;
}

void trace_free(Trace *trace) {
    if (!trace) return;
    arena_free(&trace->folded);
    model_free(trace->model);
}

static void key_append(Trace *trace, const void *data, size_t size) {
    key_add(&trace->key, arena_of(trace), data, size);
}

/* The place in a table of the key that has been built, which starts the next. */
static void **key_slot(Trace *trace, Table *table) {
    size_t size = (size_t)trace->key.count;
    const void *key = trace->key.items;
    trace->key.count = 0;
    if (!table_get_bytes(table, key, size)) key = arena_copy(arena_of(trace), key, size);
    return table_slot_bytes(table, arena_of(trace), key, size);
}

static Size *intern_size(Trace *trace, int64_t dim) {
    key_append(trace, &dim, sizeof dim);
    void **slot = key_slot(trace, &trace->sizes);
    if (!*slot) *slot = arena_copy(arena_of(trace), &(Size){.recorded = dim, .now = dim}, sizeof(Size));
    return *slot;
}

static Term *intern_term(Trace *trace, Tensor tensor) {
    const int facts[] = {(int)tensor.type, tensor.shape.rank, tensor.data != NULL};
    key_append(trace, facts, sizeof facts);
    key_append(trace, tensor.shape.dims, (size_t)tensor.shape.rank * sizeof(int64_t));
    if (tensor.data) key_append(trace, tensor.data, tensor_bytes(&tensor));
    void **slot = key_slot(trace, &trace->terms);
    if (*slot) return *slot;

    Term *term = *slot = NEW(arena_of(trace), Term);
    term->recorded = term->now = tensor;
    term->value = graph_add_value(trace->model->graph, "");
    term->value->type = tensor.type;
    term->value->shape = tensor.shape;
    if (tensor.data) term->value->known = &term->now;
    for (int axis = 0; axis < tensor.shape.rank; axis++)
        term->sizes[axis] = intern_size(trace, tensor.shape.dims[axis]);
    PUSH(arena_of(trace), trace->all_terms, term);
    return term;
}

static Terms *find_terms(const Trace *trace, const Value *value) {
    return table_get_bytes(&trace->of_values, &value->id, sizeof value->id);
}

static Terms *define_terms(Trace *trace, const Value *value, bool with_contents) {
    Terms *terms = NEW(arena_of(trace), Terms);
    terms->shape = intern_term(trace, (Tensor){value->type, value->shape, NULL});
    if (with_contents && value->known) terms->contents = intern_term(trace, *value->known);
    *table_slot_bytes(&trace->of_values, arena_of(trace), &value->id, sizeof value->id) = terms;
    return terms;
}

/* A value that nothing has defined is a constant. Its contents get a term only if they are needed. */
static Term *term_of(Trace *trace, const Value *value, bool contents) {
    Terms *terms = find_terms(trace, value);
    if (!terms) {
        terms = define_terms(trace, value, false);
        terms->shape->pinned = true;
    }
    if (contents && !terms->contents) {
        terms->contents = intern_term(trace, *value->known);
        terms->contents->pinned = true;
    }
    return contents ? terms->contents : terms->shape;
}

void trace_input(Trace *trace, int index, const Value *value) {
    if (shape_is_known(&value->shape))
        PUSH(arena_of(trace), trace->inputs, (Input){index, *define_terms(trace, value, true)});
}

static void key_append_attribute(Trace *trace, const Attribute *attribute) {
    size_t count = (size_t)attribute->count;
    key_append(trace, attribute->name, strlen(attribute->name) + 1);
    key_append(trace, &count, sizeof count);
    if (attribute->ints) key_append(trace, attribute->ints, count * sizeof(int64_t));
    if (attribute->floats) key_append(trace, attribute->floats, count * sizeof(float));
    if (attribute->strings)
        for (size_t i = 0; i < count; i++)
            key_append(trace, attribute->strings[i].data, attribute->strings[i].size + 1);
    if (attribute->tensor) key_append(trace, attribute->tensor->bytes.data, attribute->tensor->bytes.size);
}

/* The nodes that differ only in their results' types are told apart by those results' terms. */
static bool is_new_fact(Trace *trace, const Node *node, const Fact *fact) {
    key_append(trace, &node->op, sizeof node->op);
    key_append(trace, &fact->is_too_large, sizeof(bool));
    key_append(trace, &node->input_count, sizeof node->input_count);
    key_append(trace, &node->annotations.wide_result, sizeof(bool));
    key_append(trace, fact->operands, (size_t)node->input_count * sizeof *fact->operands);
    key_append(trace, fact->results, (size_t)node->output_count * sizeof *fact->results);
    for (int i = 0; i < node->attributes.count; i++) key_append_attribute(trace, &node->attributes.items[i]);
    void **seen = key_slot(trace, &trace->facts_seen);
    if (*seen) return false;
    *seen = trace;
    return true;
}

static Node *copy_for_fact(Trace *trace, const Node *node, const Fact *fact) {
    Graph *graph = trace->model->graph;
    Node *copy = graph_add_node(graph, NULL, node->type, node->input_count, node->output_count);
    copy->op = node->op;
    attributes_copy(copy, node);
    for (int slot = 0; slot < node->input_count; slot++)
        if (fact->operands[slot]) node_set_input(copy, slot, fact->operands[slot]->value);

    for (int slot = 0; slot < node->output_count; slot++) {
        if (!node->outputs[slot]) continue;
        node_set_output(copy, slot, graph_add_value(graph, ""));
        copy->outputs[slot]->type = node->outputs[slot]->type;
    }
    return copy;
}

static bool has_shapes(Value *const *values, int count) {
    for (int slot = 0; slot < count; slot++)
        if (values[slot] && (values[slot]->type == TYPE_SEQUENCE || !shape_is_known(&values[slot]->shape)))
            return false;
    return true;
}

static bool is_shaped(const Node *node) {
    return has_shapes(node->inputs, node->input_count) && has_shapes(node->outputs, node->output_count);
}

static bool is_folded(const Node *node) {
    for (int slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot] && !node->outputs[slot]->known) return false;
    return true;
}

/* Fusions read the specs of kernels, and an `expand` may decide by anything, also to leave a node as it is. */
static void pin_what_hooks_read(Trace *trace, const Node *node) {
    const OpDef *op = node->op;
    for (int slot = 0; slot < node->input_count; slot++) {
        const Value *operand = node->inputs[slot];
        if (operand && op->expand && !op_has(node, OP_EXPANDS_ALIKE)) term_of(trace, operand, false)->pinned = true;
        if (operand && (op->expand || op->lower) && slots_have(op->shape_operands & ~op->passed_operands, slot))
            term_of(trace, operand, true)->pinned = true;
    }
}

void trace_node(Trace *trace, const Node *node) {
    if (!node->input_count || !is_shaped(node)) return;

    bool folded = is_folded(node);
    Fact fact = {
        .operands = NEW_ARRAY(arena_of(trace), Term *, node->input_count),
        .results = NEW_ARRAY(arena_of(trace), Terms, node->output_count),
    };
    for (int slot = 0; slot < node->input_count; slot++) {
        bool contents = (folded && !op_has(node, OP_READS_SHAPE)) || slots_have(node->op->shape_operands, slot);
        if (node->inputs[slot]) fact.operands[slot] = term_of(trace, node->inputs[slot], contents);
    }
    for (int slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot]) fact.results[slot] = *define_terms(trace, node->outputs[slot], true);
    fact.is_too_large = !folded && node_could_fold(node);
    if (!folded) pin_what_hooks_read(trace, node);

    if (!is_new_fact(trace, node, &fact)) return;
    fact.node = copy_for_fact(trace, node, &fact);
    PUSH(arena_of(trace), trace->facts, fact);
}

void trace_expansion(Trace *trace, const Node *node) {
    const unsigned read = node->op->expansion_reads | (node->op->shape_operands & ~node->op->passed_operands);
    for (int slot = 0; slot < node->input_count; slot++) {
        const Value *operand = node->inputs[slot];
        const Terms *terms = operand ? find_terms(trace, operand) : NULL;
        if (terms && terms->contents && slots_have(read, slot)) terms->contents->pinned = true;
    }
}

static bool bind_size(const Trace *trace, Size *size, int64_t dim) {
    if (size->recorded <= 1 || (trace->knows_what_varies && !size->varies)) return dim == size->recorded;
    if (size->replay == trace->replay) return dim == size->now;
    size->now = dim;
    size->replay = trace->replay;
    return dim > 1;
}

static bool is_same(const Tensor *term, const Tensor *tensor) {
    if (!shape_equal(&term->shape, &tensor->shape)) return false;
    return !term->data || (tensor->data && !memcmp(term->data, tensor->data, tensor_bytes(term)));
}

/* Defines the term for this replay, or checks it. */
static bool bind_term(const Trace *trace, Term *term, const Tensor *tensor) {
    if (trace->knows_what_varies && !term->varies) return is_same(&term->recorded, tensor);
    if (term->replay == trace->replay) return is_same(&term->now, tensor);
    if (tensor->shape.rank != term->recorded.shape.rank) return false;
    for (int axis = 0; axis < tensor->shape.rank; axis++)
        if (!bind_size(trace, term->sizes[axis], tensor->shape.dims[axis])) return false;
    term->now.shape = term->value->shape = tensor->shape;
    if (term->recorded.data) term->now.data = tensor->data;
    term->replay = trace->replay;
    return true;
}

/* `contents` may be NULL. */
static bool bind_terms(const Trace *trace, Terms terms, const Shape *shape, const Tensor *contents) {
    if (terms.contents && !(contents && bind_term(trace, terms.contents, contents))) return false;
    return bind_term(trace, terms.shape, &(Tensor){.shape = *shape});
}

static bool replay_input(Trace *trace, const Input *input, const Tensor *given) {
    Tensor kept = {0};
    if (input->terms.contents && !tensor_clone(&kept, given, given->type, &trace->folded, &(Error){0})) return false;
    return bind_terms(trace, input->terms, &given->shape, &kept);
}

static bool replay_fact(Trace *trace, const Fact *fact) {
    Error error;
    const Node *node = fact->node;
    if (!node_infer_shapes(fact->node, &trace->folded, &error)) return false;
    /* Folding and a kernel may differ in the last bit, and results must not depend on the sizes that came before. */
    if (fact->is_too_large && node_results_are_small(node)) return false;
    for (int slot = 0; slot < node->output_count; slot++) {
        const Value *result = node->outputs[slot];
        if (result && !bind_terms(trace, fact->results[slot], &result->shape, result->known)) return false;
    }
    return true;
}

/* Only the facts about what varies need to be replayed again. */
static void keep_what_varies(Trace *trace) {
    for (int i = 0; i < trace->all_terms.count; i++) {
        Term *term = trace->all_terms.items[i];
        term->varies = !is_same(&term->recorded, &term->now);
        if (!term->varies) term->now = term->recorded;
        for (int axis = 0; axis < term->recorded.shape.rank; axis++)
            term->sizes[axis]->varies = term->sizes[axis]->now != term->sizes[axis]->recorded;
    }

    int kept = 0;
    for (int i = 0; i < trace->facts.count; i++) {
        const Fact *fact = &trace->facts.items[i];
        bool varies = false;
        for (int slot = 0; slot < fact->node->input_count; slot++)
            varies |= fact->operands[slot] && fact->operands[slot]->varies;
        if (varies) trace->facts.items[kept++] = *fact;
    }
    trace->facts.count = kept;
    trace->knows_what_varies = true;
}

bool trace_replay(Trace *trace, const Tensor *inputs) {
    trace->replay++;
    arena_free(&trace->folded);

    if (!trace->knows_what_varies)
        for (int i = 0; i < trace->all_terms.count; i++) {
            Term *term = trace->all_terms.items[i];
            if (term->pinned) bind_term(trace, term, &term->recorded);
        }
    for (int i = 0; i < trace->inputs.count; i++)
        if (!replay_input(trace, &trace->inputs.items[i], &inputs[trace->inputs.items[i].index])) return false;
    for (int i = 0; i < trace->facts.count; i++)
        if (!replay_fact(trace, &trace->facts.items[i])) return false;

    if (!trace->knows_what_varies) keep_what_varies(trace);
    return true;
}

const Tensor *trace_varying_contents(const Trace *trace, const Value *value) {
    const Terms *terms = find_terms(trace, value);
    return terms && terms->contents && terms->contents->varies ? &terms->contents->now : NULL;
}
