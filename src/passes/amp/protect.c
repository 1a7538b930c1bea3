/* The five protections, as floods over the dataflow. They know ops by their traits, and so catch any spelling. */
#include "passes/amp/flow.h"
#include "passes/amp/internal.h"

#include <math.h>

typedef struct {
    Pass *pass;
    Nodes nodes;
    Flow flow;
    Flood counted;  /* positions, sizes and running sums, and the arithmetic on them */
    Flood learned;  /* features: what a convolution or matrix product has made, and all that follows */
    Flood excluded; /* for the use of one protection */
    Protection *protections;
    const char *name, *hazard; /* of the protection at work */
    const char **reasons;      /* by the id of its anchors */
} Analysis;

static void protect(Analysis *analysis, const Node *node, const Node *anchor) {
    if (analysis->protections[node->id].name) return;
    const char **reason = &analysis->reasons[anchor->id];
    Arena *arena = analysis->pass->arena;
    if (!*reason)
        *reason = arena_printf(
            arena, "%s protection: %s %s", analysis->name, analysis->hazard,
            node_is_sink(anchor) ? "an output" : decision_title(decision_of(analysis->pass->rewrite, anchor), arena));
    analysis->protections[node->id] = (Protection){analysis->name, *reason, anchor};
}

static bool always(void *context, const Node *node, int slot, const Node *origin) {
    (void)context, (void)node, (void)slot, (void)origin;
    return true;
}

static bool keeps_magnitude(void *context, const Node *node, int slot, const Node *origin) {
    (void)context, (void)slot, (void)origin;
    return !op_has(node, OP_HEAVY | OP_BOUNDED);
}

static bool is_integer(const Value *value) {
    return dtype_size(value->type) && !dtype_is_float(value->type) && value->type != TYPE_BOOL;
}

/* A product of positions, or with as few terms as coordinates have, only scales them: it makes no features. */
static bool only_scales(const Analysis *analysis, const Node *node) {
    enum { MOST_COORDINATES = 4 };
    const Value *result = node_output(node, 0);
    for (int slot = 0; slot < node->input_count; slot++)
        if (flood_has(&analysis->counted, node->inputs[slot])) return true;
    return result && shape_is_known(&result->shape) && node_input(node, 0) && shape_is_known(&node->inputs[0]->shape) &&
           decision_of(analysis->pass->rewrite, node)->work <= MOST_COORDINATES * (double)shape_count(&result->shape);
}

static void classify_values(Analysis *analysis) {
    analysis->counted = flood_create(&analysis->flow);
    analysis->learned = flood_create(&analysis->flow);
    for (int i = 0; i < analysis->nodes.count; i++) {
        const Node *node = analysis->nodes.items[i];
        if (op_has(node, OP_COUNTS) || (op_has(node, OP_CONVERTS) && is_integer(node->inputs[0])))
            flood_add_results(&analysis->counted, node, node);
    }
    flood_forward(&analysis->counted, keeps_magnitude, NULL);
    for (int i = 0; i < analysis->nodes.count; i++) {
        const Node *node = analysis->nodes.items[i];
        if (op_has(node, OP_HEAVY) && !only_scales(analysis, node)) flood_add_results(&analysis->learned, node, node);
    }
    flood_forward(&analysis->learned, always, NULL);
}

static bool is_positional(const Analysis *analysis, const Value *value) {
    return value && dtype_is_float(value->type) &&
           (flood_has(&analysis->counted, value) || !flood_has(&analysis->learned, value));
}

/* Goes back through arithmetic, and no further into the features than the op that last made or squashed them. */
static bool protect_arithmetic(void *context, const Node *node, int slot, const Node *origin) {
    Analysis *analysis = context;
    bool learned = flood_has(&analysis->learned, node->outputs[slot]);
    if (learned && op_has(node, OP_HEAVY)) return false;
    protect(analysis, node, origin);
    return !(learned && op_has(node, OP_BOUNDED));
}

static void protect_index(Analysis *analysis) {
    Flood flood = flood_create(&analysis->flow);
    for (int i = 0; i < analysis->nodes.count; i++) {
        const Node *node = analysis->nodes.items[i];
        bool converts = op_has(node, OP_CONVERTS),
             tests = op_has(node, OP_COMPARES) || (converts && node->outputs[0]->type == TYPE_BOOL);
        for (int slot = 0; node->op && slot < node->input_count; slot++) {
            Value *operand = node->inputs[slot];
            bool coordinate = slots_have(node->op->coordinate_operands, slot);
            if (!operand || !dtype_is_float(operand->type)) continue;
            if (!coordinate && !(converts && !slot && is_integer(node->outputs[0])) &&
                !(tests && is_positional(analysis, operand) && !weight_behind(operand)))
                continue;
            /* ONNX itself keeps the coordinates of a gray op, such as the scales of a Resize, apart from its data. */
            if (!coordinate || node->op->amp != AMP_GRAY) protect(analysis, node, node);
            flood_add(&flood, operand, node);
        }
    }
    flood_backward(&flood, protect_arithmetic, analysis);
}

static void protect_angle(Analysis *analysis) {
    Flood flood = flood_create(&analysis->flow);
    for (int i = 0; i < analysis->nodes.count; i++) {
        const Node *node = analysis->nodes.items[i];
        if (!op_has(node, OP_PERIODIC) || !is_positional(analysis, node->inputs[0])) continue;
        protect(analysis, node, node);
        flood_add_operands(&flood, node, node);
    }
    flood_backward(&flood, protect_arithmetic, analysis);
}

typedef struct {
    DType type;
    bool found;
} Search;

static void search_for_overflow(void *context, Bytes piece) {
    enum { FIRST_OVERFLOWING = 0x7F7F8000, INFINITE = 0x7F800000 };
    Search *search = context;
    int found = 0;
    for (size_t at = 0; search->type == TYPE_F64 && at < piece.size / 8; at++) {
        double value = tensor_get(&(Tensor){TYPE_F64, .data = (void *)piece.data}, (int64_t)at);
        found |= isfinite(value) && isinf(bf16_round((float)value));
    }
    size_t floats = search->type == TYPE_F32 ? piece.size / 4 : 0;
#pragma omp simd reduction(| : found)
    for (size_t at = 0; at < floats; at++) {
        uint32_t bits;
        memcpy(&bits, piece.data + 4 * at, 4);
        found |= (bits & 0x7FFFFFFF) >= FIRST_OVERFLOWING && (bits & 0x7FFFFFFF) < INFINITE;
    }
    search->found |= found;
}

static bool overflows(const Constant *constant) {
    Search search = {constant ? constant->type : TYPE_UNKNOWN, false};
    if (search.type == TYPE_F32 || search.type == TYPE_F64) constant_stream(constant, search_for_overflow, &search);
    return search.found;
}

static bool carries_overflow(const Node *node, int slot) {
    return !op_has(node, OP_HEAVY | OP_READS_SHAPE) && !(op_has(node, OP_CLAMPS) && slot);
}

static bool protect_overflowing(void *context, const Node *node, int slot, const Node *origin) {
    if (!carries_overflow(node, slot)) return false;
    protect(context, node, origin);
    return !op_has(node, OP_BOUNDED);
}

static void protect_range(Analysis *analysis) {
    Flood flood = flood_create(&analysis->flow);
    const Values *values = &analysis->pass->values;
    for (int i = 0; i < values->count; i++) {
        Value *value = values->items[i];
        const Node *maker = value->producer, *reader = NULL;
        const Attribute *fill = maker && !value->constant ? attribute_get(maker, "value", ATTRIBUTE_TENSOR) : NULL;
        if (fill && overflows(fill->tensor)) {
            protect(analysis, maker, maker);
            flood_add(&flood, value, maker);
        }
        if (!value->constant) continue;
        /* Weights that only feed products are most of the file, and need not be read. */
        EACH_USE (use, value)
            if (carries_overflow(use->node, use->slot)) reader = use->node;
        if (reader && overflows(value->constant)) flood_add(&flood, value, reader);
    }
    flood_forward(&flood, protect_overflowing, analysis);
}

/* The node that makes a value, looking through casts and reshapes. */
static const Node *arithmetic_behind(const Value *value) {
    enum { MOST_SKIPPED = 8 };
    const Node *node = value->producer;
    for (int i = 0; i < MOST_SKIPPED && node && op_has(node, OP_CONVERTS | OP_MOVES); i++)
        node = node->inputs[0]->producer;
    return node;
}

static bool squares(const Node *node) {
    return node &&
           (op_has(node, OP_SQUARES) ||
            (op_has(node, OP_MULTIPLIES) && arithmetic_behind(node->inputs[0]) == arithmetic_behind(node->inputs[1]) &&
             (node->inputs[0]->producer || node->inputs[0] == node->inputs[1])));
}

/* A statistic is the result of a reduction, or is made of nothing but statistics, constants and sizes. */
static Flood find_statistics(const Analysis *analysis) {
    Flood statistics = flood_create(&analysis->flow);
    for (int i = 0; i < analysis->nodes.count; i++) {
        const Node *node = analysis->nodes.items[i];
        bool some = false, all = op_has(node, OP_ELEMENTWISE | OP_MOVES);
        for (int slot = 0; all && slot < node->input_count; slot++) {
            Value *operand = node->inputs[slot];
            some |= flood_has(&statistics, operand);
            all = !operand || flood_has(&statistics, operand) || !dtype_is_float(operand->type) ||
                  weight_behind(operand) || (operand->known && shape_count(&operand->shape) == 1);
        }
        if (op_has(node, OP_REDUCES) || (some && all)) flood_add_results(&statistics, node, node);
    }
    return statistics;
}

static bool has_constant_operand(const Node *node) {
    return node->input_count == 2 && (weight_behind(node->inputs[0]) || weight_behind(node->inputs[1]));
}

/* Protects the node where data meets a statistic, and the scale and shift that follow it. */
static void protect_join(Analysis *analysis, const Node *node, const Node *anchor) {
    for (int step = 0; step < 3 && node && op_has(node, OP_ELEMENTWISE) && (!step || has_constant_operand(node));
         step++) {
        protect(analysis, node, anchor);
        node = value_sole_reader(node->outputs[0]);
    }
}

/* Takes in the casts and reshapes between a node and the arithmetic behind its operand, and that arithmetic. */
static const Node *protect_behind(Analysis *analysis, const Node *node, const Node *anchor) {
    const Node *behind = arithmetic_behind(node->inputs[0]);
    while (node != behind) protect(analysis, node = node->inputs[0]->producer, anchor);
    return behind;
}

static void add_statistics_read(Flood *region, const Flood *statistics, const Node *node, const Node *anchor) {
    for (int slot = 0; slot < node->input_count; slot++)
        if (flood_has(statistics, node->inputs[slot])) flood_add(region, node->inputs[slot], anchor);
}

/* A norm is known by its sum of squares. The region is that sum, the statistics joined to it, and where they meet the
 * data. */
static void protect_norm(Analysis *analysis) {
    Flood statistics = find_statistics(analysis), region = flood_create(&analysis->flow);
    for (int i = 0; i < analysis->nodes.count; i++) {
        const Node *sum = analysis->nodes.items[i];
        if (!op_has(sum, OP_REDUCES) || !(squares(sum) || squares(arithmetic_behind(sum->inputs[0])))) continue;
        const Node *square = squares(sum) ? sum : protect_behind(analysis, sum, sum),
                   *centring = arithmetic_behind(square->inputs[0]);
        flood_add_results(&region, sum, sum);
        int before = region.pending.count;
        if (centring && op_has(centring, OP_ELEMENTWISE)) add_statistics_read(&region, &statistics, centring, sum);
        if (region.pending.count > before) protect_behind(analysis, square, sum);
    }
    while (region.pending.count) {
        const Value *value = region.pending.items[--region.pending.count];
        const Node *anchor = region.origin[value->id];
        protect(analysis, value->producer, anchor);
        add_statistics_read(&region, &statistics, value->producer, anchor);
        EACH_USE (use, value) {
            if (flood_has(&statistics, node_output(use->node, 0)))
                flood_add_results(&region, use->node, anchor);
            else
                protect_join(analysis, use->node, anchor);
        }
    }
}

static bool is_not_ranking(void *context, const Node *node, int slot, const Node *origin) {
    (void)context, (void)slot, (void)origin;
    return !op_has(node, OP_RANKS);
}

static bool protect_last_arithmetic(void *context, const Node *node, int slot, const Node *origin) {
    Analysis *analysis = context;
    if (op_has(node, OP_HEAVY) || flood_has(&analysis->excluded, node->outputs[slot])) return false;
    protect(analysis, node, origin);
    return true;
}

static void protect_tail(Analysis *analysis) {
    Flood after_products = flood_create(&analysis->flow), flood = flood_create(&analysis->flow);
    analysis->excluded = flood_create(&analysis->flow);
    for (int i = 0; i < analysis->nodes.count; i++) {
        const Node *node = analysis->nodes.items[i];
        if (!op_has(node, OP_HEAVY)) continue;
        flood_add_results(&after_products, node, node);
        flood_add_operands(&analysis->excluded, node, node);
    }
    flood_forward(&after_products, always, NULL);
    flood_backward(&analysis->excluded, is_not_ranking, NULL);
    for (int i = 0; i <= analysis->nodes.count; i++) {
        const Node *end = i < analysis->nodes.count ? analysis->nodes.items[i] : analysis->pass->model->graph->sink;
        for (int slot = 0; (node_is_sink(end) || op_has(end, OP_RANKS)) && slot < end->input_count; slot++) {
            if (!flood_has(&after_products, end->inputs[slot])) continue;
            protect(analysis, end, end);
            flood_add(&flood, end->inputs[slot], end);
        }
    }
    flood_backward(&flood, protect_last_arithmetic, analysis);
}

static bool is_lifted(const Policy *policy, const char *name) {
    for (int i = 0; i < policy->rules.count; i++) {
        const PolicyRule *rule = &policy->rules.items[i];
        if (rule->option == POLICY_NO_PROTECT && (!strcmp(rule->value, name) || !strcmp(rule->value, "all")))
            return true;
    }
    return policy_chooses(policy, POLICY_PRESET, "paddle");
}

Protection *amp_protect(Pass *pass) {
    static const struct {
        const char *name, *hazard;
        void (*run)(Analysis *);
    } protections[] = {
        {"index", "positions or sizes that end in", protect_index},
        {"angle", "computes the angle for", protect_angle},
        {"range", "a constant that overflows bf16 enters at", protect_range},
        {"norm", "part of the norm around", protect_norm},
        {"tail", "after the last product, on the way to", protect_tail},
    };
    Arena scratch = {0};
    Analysis analysis = {.pass = pass, .nodes = model_nodes(pass->model, &scratch)};
    analysis.protections = NEW_ARRAY(&pass->scratch, Protection, pass->model->node_count);
    analysis.flow = flow_create(pass->model, &analysis.nodes, &scratch);
    classify_values(&analysis);
    for (int i = 0; i < COUNT_OF(protections); i++) {
        if (is_lifted(pass->policy, protections[i].name)) continue;
        analysis.name = protections[i].name;
        analysis.hazard = protections[i].hazard;
        analysis.reasons = NEW_ARRAY(&scratch, const char *, pass->model->node_count);
        protections[i].run(&analysis);
    }
    arena_free(&scratch);
    return analysis.protections;
}
