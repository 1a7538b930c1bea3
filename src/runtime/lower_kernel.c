/* Nodes that share a kernel, as a request to the back ends; and the reply as a step. */
#include "runtime/lowering.h"

/* A product's operands: two factors, and a place for a bias whether or not there is one. */
enum { PRODUCT_OPERANDS = 3 };

/* One request. Its operands are the node's, then those of the epilogue. */
typedef struct {
    const Node *node;
    KernelRequest request;
    Operand *operands;
    View *views;
    const Value *results[MAX_KERNEL_RESULTS];
    const Kernel *kernel;
} Launch;

static const KernelSpec *spec_of(const Lowering *lowering, const Node *node) {
    KernelSpec spec = {0};
    if (lowering->lowered->reference || !node->op->lower || !node->op->lower(node, &spec)) return NULL;

    /* Kernels are spared empty tensors; those that only copy skip them. */
    if (spec.kind != KERNEL_CONCAT && spec.kind != KERNEL_CACHE_WRITE)
        for (int slot = 0; slot < node->input_count; slot++)
            if (node->inputs[slot] && !shape_count(&node->inputs[slot]->shape)) return NULL;
    if (node->annotations.spec) return node->annotations.spec;
    return arena_copy(&lowering->schedule->arena, &spec, sizeof spec);
}

/* Of the kernels, only products take fp16 where fp32 is meant. */
static bool is_widened_weight(const Lowering *lowering, const Node *node) {
    const Value *weight = node->inputs[0];
    if (weight->type != TYPE_F16 || !lowering->lowered->steady_values[weight->id]) return false;
    EACH_USE (use, node->outputs[0])
        if (!op_has(use->node, OP_MATMUL_OR_CONV) || use->slot != 1) return false;
    return true;
}

bool lower_is_widening(const Lowering *lowering, const Node *node) {
    const Value *operand = node_input(node, 0), *result = node_output(node, 0);
    if (node->input_count != 1 || !op_has(node, OP_ELEMENTWISE) || !result || result->type != TYPE_F32 ||
        !shape_equal(&operand->shape, &result->shape))
        return false;
    if (!dtype_is_f32_or_bf16(operand->type) && !is_widened_weight(lowering, node)) return false;
    /* A fixed value that is being computed must end up in the buffer. */
    if (!lowering->lowered->defer_fixed && value_is_output(result)) return false;
    KernelSpec spec = {0};
    return !lowering->lowered->reference && node->op->lower && node->op->lower(node, &spec) &&
           map_is_copy(&spec.program);
}

static void describe_operand(Lowering *lowering, Launch *launch, int index, const Value *value) {
    const View *view = &launch->views[index];
    Operand *operand = &launch->operands[index];
    launch->views[index] = view_of(lowering, value);
    *operand = (Operand){
        .layout = view->layout,
        .fixed = lowering->lowered->steady_values[value->id],
        .expendable = view_is_expendable(lowering, view),
    };
    operand->layout.offset = 0;
    /* A widened value may lie in bf16, but a product must not then take it for a bf16 operand. */
    if (op_has(launch->node, OP_MATMUL_OR_CONV) && index < PRODUCT_OPERANDS && value->type != view->layout.type) {
        operand->layout = layout_following(value->type, &value->shape, &view->layout);
        operand->widened_from = view->layout.type;
    }
}

static void describe_epilogue(Lowering *lowering, Launch *launch, const Node *map, int first_operand) {
    for (int slot = 0; slot < map->input_count; slot++) {
        bool is_result = map->inputs[slot] == launch->node->outputs[0];
        launch->request.epilogue.operands[slot] = is_result ? NO_OPERAND : first_operand + slot;
        if (!is_result) describe_operand(lowering, launch, first_operand + slot, map->inputs[slot]);
    }
}

static const Node *member(const Node *first, const Node *end, Joining joining) {
    for (const Node *node = first->next; node != end; node = node->next)
        if (node->joins == joining) return node;
    return NULL;
}

/* Asks the back ends for a kernel, and changes nothing else. `feeder` is NULL, or makes the first operand. */
static bool ask(Lowering *lowering, const Node *node, const Node *end, const Kernel *feeder, Launch *launch) {
    Arena *arena = &lowering->schedule->arena;
    const Node *map = member(node, end, JOINS_AS_EPILOGUE), *cast = member(node, end, JOINS_AS_SECOND_RESULT);
    const KernelSpec *spec = spec_of(lowering, node), *after = map ? spec_of(lowering, map) : NULL;
    if (!spec || (map && !after)) return false;

    /* An epilogue that only casts is no more than the type of the result. */
    bool has_program = map && !map_is_copy(&after->program);
    int own = op_has(node, OP_MATMUL_OR_CONV) ? MAX(node->input_count, PRODUCT_OPERANDS) : node->input_count;
    int count = has_program ? own + map->input_count : own;
    *launch = (Launch){
        .node = node,
        .request = {.spec = spec, .operand_count = count, .feeder = feeder, .target = lowering->lowered->target},
        .operands = NEW_ARRAY(&lowering->requests, Operand, count),
        .views = NEW_ARRAY(&lowering->requests, View, count),
        .results = {map ? map->outputs[0] : node->outputs[0], cast ? cast->outputs[0] : node_output(node, 1)},
    };
    launch->request.operands = launch->operands;

    for (int slot = 0; slot < node->input_count; slot++) {
        if (feeder && !slot)
            launch->operands[slot].layout = feeder->results[0];
        else if (node->inputs[slot])
            describe_operand(lowering, launch, slot, node->inputs[slot]);
    }
    if (has_program) {
        launch->request.epilogue.program = &after->program;
        describe_epilogue(lowering, launch, map, own);
    }
    for (int i = 0; i < MAX_KERNEL_RESULTS; i++) {
        const Value *result = launch->results[i];
        if (result) launch->request.results[i] = (Layout){.type = result->type, .shape = result->shape};
    }
    launch->kernel = schedule_keep(lowering->schedule, kernel_create(&launch->request, arena));
    return launch->kernel;
}

static bool conform_operands(Lowering *lowering, const Launch *launch) {
    const Kernel *kernel = launch->kernel;
    for (int i = 0; i < kernel->operand_count; i++) {
        View *view = &launch->views[i];
        if (!view->storage) continue;
        bool ok = i == kernel->packing.operand
                      ? view_pack(lowering, launch->node, view, kernel)
                      : view_conform(lowering, launch->node, view, &kernel->operands[i], i == kernel->in_place);
        if (!ok) return false;
    }
    return true;
}

static View place_result(Lowering *lowering, const Launch *launch, int index) {
    const Kernel *kernel = launch->kernel;
    if (!launch->results[index]) return (View){0};
    if (index || kernel->in_place == NO_OPERAND) return view_allocate(lowering, &kernel->results[index]);
    Storage *storage = launch->views[kernel->in_place].storage;
    storage->writes++;
    return (View){storage, kernel->results[0]};
}

/* A kernel may have widened a result's type. */
static bool bind_result(Lowering *lowering, const Node *node, const Value *result, View view) {
    Layout typed = view.layout;
    typed.type = result->type;
    if (!view_conform(lowering, node, &view, &typed, true)) return false;
    view_bind(lowering, result, view);
    return true;
}

static void count_work(StepInfo *info, const Launch *launch) {
    const Node *node = launch->node;
    if (node->op->work) info->work += node->op->work(node);
    info->weight_bytes += (double)launch->kernel->packing.size;
}

/* `feeder` may be NULL. */
static bool add_step(Lowering *lowering, const Launch *launch, const Launch *feeder) {
    Schedule *schedule = lowering->schedule;
    const Kernel *kernel = launch->kernel;
    if ((feeder && !conform_operands(lowering, feeder)) || !conform_operands(lowering, launch)) return false;
    View results[MAX_KERNEL_RESULTS];
    for (int i = 0; i < MAX_KERNEL_RESULTS; i++) results[i] = place_result(lowering, launch, i);

    int own = kernel->operand_count, count = feeder ? own + feeder->kernel->operand_count : own;
    StepInfo *info = schedule_add(schedule, launch->node, kernel, count, MAX_KERNEL_RESULTS)->info;
    for (int i = 0; i < count; i++) schedule_place(schedule, i, i < own ? &launch->views[i] : &feeder->views[i - own]);
    for (int i = 0; i < MAX_KERNEL_RESULTS; i++) schedule_place(schedule, count + i, &results[i]);

    info->type = kernel->operands[0].type;
    count_work(info, launch);
    if (feeder) count_work(info, feeder);
    info->fused_epilogue = launch->results[0] != launch->node->outputs[0];
    info->emulated = kernel->emulated || (feeder && feeder->kernel->emulated);
    info->slow = kernel->slow && info->work >= NOTICEABLE;

    for (int i = 0; i < MAX_KERNEL_RESULTS; i++)
        if (launch->results[i] && !bind_result(lowering, launch->node, launch->results[i], results[i])) return false;
    return true;
}

static Outcome launch_nodes(Lowering *lowering, const Node *first, const Node *end) {
    const Node *consumer = member(first, end, JOINS_AS_CONSUMER);
    Launch launch, fed;
    if (!ask(lowering, first, consumer ? consumer : end, NULL, &launch)) return DECLINED;
    if (consumer && !ask(lowering, consumer, end, launch.kernel, &fed)) return DECLINED;
    bool ok = consumer ? add_step(lowering, &fed, &launch) : add_step(lowering, &launch, NULL);
    return ok ? LOWERED : BROKEN;
}

Outcome lower_to_kernel(Lowering *lowering, const Node *first, const Node *end) {
    Outcome outcome = launch_nodes(lowering, first, end);
    arena_free(&lowering->requests);
    return outcome;
}
