/* Needs: a graph of known shapes. Guarantees: steps that compute it.
 *
 * Views and widening casts make no step: they change how a value is said to lie. A kernel takes the elementwise
 * program that follows it as its epilogue where it can, and so is lowered at that program's place. */
#include "base/text.h"
#include "runtime/operands.h"

/* Below this many elements, plain loops are not worth a warning. */
enum { NOTICEABLE = 1 << 16 };

typedef enum { LOWERED, DECLINED, BROKEN } Outcome;

static void warn(const Lowering *lowering, const Step *step, const char *cause) {
    Context *context = lowering->plan->context;
    const char *text = arena_printf(lowering->arena, "%s %s, which is slow", step->info.op, cause);
    if (lowering->defer_fixed && !strings_contain(&context->warnings, text))
        PUSH(&context->arena, context->warnings, arena_strdup(&context->arena, text));
}

static void finish_reading(Lowering *lowering, const Node *node) {
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot] && lowering->views[node->inputs[slot]->id].storage)
            lowering->views[node->inputs[slot]->id].storage->readers_left--;
}

static bool conform_dense(Lowering *lowering, const Node *reader, const Value *value, View *view) {
    Layout dense = layout_dense(value->type, &value->shape);
    *view = view_of(lowering, value);
    return view_conform(lowering, reader, view, &dense, false);
}

static bool lower_view(Lowering *lowering, const Node *node) {
    for (int slot = 0; slot < node->output_count; slot++) {
        View view = view_of(lowering, node->inputs[0]);
        if (!node->op->view(node, slot, &view.layout)) {
            Layout dense = layout_dense(view.layout.type, &view.layout.shape);
            if (!view_conform(lowering, node, &view, &dense, false)) return false;
            node->op->view(node, slot, &view.layout);
        }
        view_bind(lowering, node->outputs[slot], view);
    }
    return true;
}

static bool lower_to_loops(Lowering *lowering, const Node *node) {
    if (!node->op->eval) return FAIL_UNSUPPORTED(lowering->error, "no kernel fits its operands");
    int count = node->input_count + node->output_count;
    View *views = NEW_ARRAY(lowering->arena, View, count);
    int64_t largest = 0;
    for (int slot = 0; slot < node->input_count; slot++)
        if (node->inputs[slot] && !conform_dense(lowering, node, node->inputs[slot], &views[slot])) return false;
    for (int slot = 0; slot < node->output_count; slot++) {
        if (!node->outputs[slot]) continue;
        Layout dense = layout_dense(node->outputs[slot]->type, &node->outputs[slot]->shape);
        view_bind(lowering, node->outputs[slot], views[node->input_count + slot] = view_allocate(lowering, &dense));
        largest = MAX(largest, shape_count(&dense.shape));
    }
    Step *step = step_add(lowering, node, NULL, node->input_count, node->output_count);
    step->in = node_tensors(node->input_count, lowering->arena);
    step->out = node_tensors(node->output_count, lowering->arena);
    for (int i = 0; i < count; i++) {
        step_place(lowering, step, i, &views[i]);
        *(i < node->input_count ? &step->in[i] : &step->out[i - node->input_count]) =
            (Tensor){views[i].layout.type, views[i].layout.shape, NULL};
    }
    step->info.work = node->op->work ? node->op->work(node) : 0;
    step->info.slow = !options_of(lowering)->reference && MAX((double)largest, step->info.work) >= NOTICEABLE;
    if (step->info.slow)
        warn(lowering, step, arena_printf(lowering->arena, "on %s runs as plain loops", dtype_name(step->info.type)));
    return true;
}

static bool spec_of(const Lowering *lowering, const Node *node, KernelSpec *spec) {
    *spec = (KernelSpec){0};
    if (options_of(lowering)->reference || !node->op || !node->op->lower || !node->op->lower(node, spec)) return false;
    /* Kernels are spared empty tensors; a concatenation only skips them. */
    for (int slot = 0; slot < node->input_count && spec->kind != KERNEL_CONCAT; slot++)
        if (node->inputs[slot] && !shape_count(&node->inputs[slot]->shape)) return false;
    return true;
}

/* Whether the node only changes between fp32 and bf16, to this type. */
static bool casts_to(const Lowering *lowering, const Node *node, DType type) {
    KernelSpec spec;
    if (node->input_count != 1 || !op_has(node, OP_ELEMENTWISE) || !node->outputs[0] ||
        node->outputs[0]->type != type || !spec_of(lowering, node, &spec))
        return false;
    return map_is_copy(&spec.program) && dtype_is_fast(node->inputs[0]->type) &&
           shape_equal(&node->inputs[0]->shape, &node->outputs[0]->shape);
}

/* A cast to bf16 of a norm's result, which the norm can write beside it. */
static const Node *twin_cast(const Lowering *lowering, const Node *node, const Value *result, const KernelSpec *spec) {
    if (spec->kind != KERNEL_NORM || !result || result->type != TYPE_F32 || options_of(lowering)->no_fuse) return NULL;
    EACH_USE (use, result)
        if (use->node != node && casts_to(lowering, use->node, TYPE_BF16)) return use->node;
    return NULL;
}

/* A widened value may lie in bf16, but a product must not then take it for a bf16 operand. */
static void describe_operand(Lowering *lowering, const Value *value, bool in_own_type, Operand *operand, View *view) {
    *view = view_of(lowering, value);
    operand->layout = view->layout;
    operand->layout.offset = 0;
    if (in_own_type && value->type != view->layout.type)
        operand->layout = layout_following(value->type, &value->shape, &view->layout);
    operand->fixed = view->storage->kind == STORAGE_FIXED;
    operand->expendable = view->storage->kind == STORAGE_PLANNED && view->storage->readers_left == 1 &&
                          !view->layout.offset &&
                          view->storage->size == (size_t)shape_count(&value->shape) * dtype_size(view->layout.type);
}

/* If the last step makes nothing but the kernel's first operand, and the kernel will run it, takes it off the plan. */
static const Step *absorb_last_step(Lowering *lowering, Kernel *kernel, const View *operand) {
    Plan *plan = lowering->plan;
    const Step *last = plan->steps.count ? &plan->steps.items[plan->steps.count - 1] : NULL;
    if (!kernel->absorb || options_of(lowering)->no_fuse || !kernel->operands[0].expendable || !last || !last->kernel ||
        last->packs || last->places[last->operand_count].storage != operand->storage ||
        !kernel->absorb(kernel, last->kernel))
        return NULL;
    operand->storage->size = 0;
    plan->steps.count--;
    return arena_copy(lowering->arena, last, sizeof *last);
}

static bool place_results(Lowering *lowering, const Node *node, Kernel *kernel, View *views,
                          const Value *const *results) {
    int count = kernel->operand_count;
    const Step *feeder = absorb_last_step(lowering, kernel, &views[0]);
    for (int i = 0; i < MAX_KERNEL_RESULTS; i++) {
        bool in_place = !i && kernel->in_place != NO_OPERAND;
        if (in_place) views[kernel->in_place].storage->writes++;
        views[count + i] = in_place     ? (View){views[kernel->in_place].storage, kernel->results[0]}
                           : results[i] ? view_allocate(lowering, &kernel->results[i])
                                        : (View){0};
    }
    Step *step = step_add(lowering, node, kernel, count, MAX_KERNEL_RESULTS);
    for (int i = 0; i < count + MAX_KERNEL_RESULTS; i++) step_place(lowering, step, i, &views[i]);
    step->feeder = feeder;
    step->info.work = (node->op->work ? node->op->work(node) : 0) + (feeder ? feeder->info.work : 0);
    step->info.fused_epilogue = results[0] != node->outputs[0];
    lowering->plan->context->emulates_bf16 |= kernel->emulated;
    step->info.slow = kernel->slow && step->info.work >= NOTICEABLE;
    if (step->info.slow) warn(lowering, step, arena_printf(lowering->arena, "runs on oneDNN's %s", kernel->name));
    for (int i = 0; i < MAX_KERNEL_RESULTS; i++) {
        if (!results[i]) continue;
        View view = views[count + i];
        Layout typed = view.layout;
        typed.type = results[i]->type;
        if (!view_conform(lowering, node, &view, &typed, true)) return false;
        view_bind(lowering, results[i], view);
    }
    return true;
}

/* `epilogue` is NULL, or the Map that is the sole reader of the node's result. */
static Outcome lower_to_kernel(Lowering *lowering, const Node *node, const Node *epilogue) {
    enum { LEAST_OWN_OPERANDS = 3 };
    KernelSpec spec, *after = NEW(lowering->arena, KernelSpec);
    if (!spec_of(lowering, node, &spec) || (epilogue && !spec_of(lowering, epilogue, after))) return DECLINED;
    int own = op_has(node, OP_HEAVY) ? MAX(node->input_count, LEAST_OWN_OPERANDS) : node->input_count;
    Kernel *kernel =
        kernel_open(lowering, own + (epilogue && !map_is_copy(&after->program) ? epilogue->input_count : 0));
    View *views = NEW_ARRAY(lowering->arena, View, kernel->operand_count + MAX_KERNEL_RESULTS);
    kernel->spec = spec;
    kernel->epilogue.program = epilogue ? &after->program : NULL;
    for (int i = 0; i < kernel->operand_count; i++) {
        const Value *value = i >= own && epilogue ? epilogue->inputs[i - own] : node_input(node, i);
        if (i >= own) kernel->epilogue.operands[i - own] = value == node->outputs[0] ? NO_OPERAND : i;
        if (value && value != node->outputs[0])
            describe_operand(lowering, value, op_has(node, OP_HEAVY) && i < MIN(own, LEAST_OWN_OPERANDS),
                             &kernel->operands[i], &views[i]);
    }
    const Value *result = (epilogue ? epilogue : node)->outputs[0];
    const Node *twin = twin_cast(lowering, epilogue, result, &spec);
    const Value *results[] = {result, twin ? twin->outputs[0] : node_output(node, 1)};
    for (int i = 0; i < MAX_KERNEL_RESULTS; i++)
        if (results[i]) kernel->results[i] = (Layout){results[i]->type, results[i]->shape};
    if (!kernel_create(kernel)) return DECLINED;
    for (int i = 0; i < kernel->operand_count; i++) {
        const Operand *operand = &kernel->operands[i];
        if (operand->layout.type &&
            !(operand->packed_size ? view_pack(lowering, node, &views[i], kernel, operand)
                                   : view_conform(lowering, node, &views[i], &operand->layout, i == kernel->in_place)))
            return BROKEN;
    }
    return place_results(lowering, node, kernel, views, results) ? LOWERED : BROKEN;
}

static bool lower_alone(Lowering *lowering, const Node *node) {
    Outcome outcome = lower_to_kernel(lowering, node, NULL);
    bool ok = outcome == DECLINED ? lower_to_loops(lowering, node) : outcome == LOWERED;
    finish_reading(lowering, node);
    return ok || node_blame(node, lowering->error);
}

static bool is_deferred(const Lowering *lowering, const Value *value) {
    return lowering->defer_fixed && lowering->identities[value->id].fixed;
}

/* Whether the node waits for the Map that reads it, in the hope of taking it in. */
static bool awaits_epilogue(const Lowering *lowering, const Node *node) {
    const Value *result = node_output(node, 0);
    const Node *reader = result ? value_sole_reader(result) : NULL;
    if (!reader || reader->op != &op_map || !node->op->lower || op_has(node, OP_ELEMENTWISE | OP_MOVES) ||
        node_output(node, 1))
        return false;
    if (!dtype_is_fast(result->type) || !dtype_is_fast(reader->outputs[0]->type) ||
        !shape_equal(&result->shape, &reader->outputs[0]->shape))
        return false;
    return !is_deferred(lowering, result) &&
           (!lowering->plan->context->careful || casts_to(lowering, reader, reader->outputs[0]->type));
}

/* Of the kernels that wait for this Map, the last may take it; the others run by themselves. */
static bool lower_map(Lowering *lowering, const Node *map, bool *done) {
    const Node *host = NULL;
    for (int slot = 0; slot < map->input_count; slot++) {
        const Node *producer = map->inputs[slot]->producer;
        if (!producer || lowering->views[map->inputs[slot]->id].storage || !awaits_epilogue(lowering, producer))
            continue;
        if (host && !lower_alone(lowering, host)) return false;
        host = producer;
    }
    Outcome outcome = host ? lower_to_kernel(lowering, host, map) : DECLINED;
    *done = outcome == LOWERED;
    if (*done) finish_reading(lowering, host);
    return outcome == BROKEN ? node_blame(host, lowering->error) : *done || !host || lower_alone(lowering, host);
}

static bool has_elements(const Node *node) {
    for (int slot = 0; slot < node->output_count; slot++)
        if (node->outputs[slot] && shape_count(&node->outputs[slot]->shape)) return true;
    return false;
}

static bool lower_node(Lowering *lowering, const Node *node) {
    const Value *result = node_output(node, 0);
    bool done = result && lowering->views[result->id].storage;
    if (!done && !has_elements(node)) {
        for (int slot = 0; slot < node->output_count; slot++)
            if (node->outputs[slot])
                view_bind(lowering, node->outputs[slot],
                          view_allocate(lowering, &(Layout){node->outputs[slot]->type, node->outputs[slot]->shape}));
        done = true;
    }
    if (!done && node->op->view) {
        if (!lower_view(lowering, node)) return node_blame(node, lowering->error);
        done = true;
    }
    if (!done && awaits_epilogue(lowering, node)) return true;
    if (!done && node->op == &op_map && !lower_map(lowering, node, &done)) return false;
    if (!done && casts_to(lowering, node, TYPE_F32)) {
        view_bind(lowering, result, view_of(lowering, node->inputs[0]));
        done = true;
    }
    if (done) finish_reading(lowering, node);
    return done || (result && is_deferred(lowering, result)) || lower_alone(lowering, node);
}

static bool lower_outputs(Lowering *lowering, const Node *sink) {
    Plan *plan = lowering->plan;
    plan->outputs = NEW_ARRAY(lowering->arena, Tensor, sink->input_count);
    plan->output_views = NEW_ARRAY(lowering->arena, View, sink->input_count);
    for (int slot = 0; slot < sink->input_count; slot++) {
        const Value *value = sink->inputs[slot];
        plan->outputs[slot] = (Tensor){value->type, value->shape, NULL};
        plan->output_views[slot] = view_of(lowering, value);
        if (value->type == TYPE_SEQUENCE) continue;
        if (!conform_dense(lowering, value->producer ? value->producer : sink, value, &plan->output_views[slot]))
            return FAIL_IN(lowering->error, "%s: output \"%s\"", plan->model->path, value->name);
    }
    for (int slot = 0; slot < sink->input_count; slot++) plan->output_views[slot].storage->last = INT32_MAX;
    return true;
}

bool plan_lower(Plan *plan, bool defer_fixed, Error *error) {
    const Graph *graph = plan->model->graph;
    Arena scratch = {0}, *arena = &plan->model->arena;
    Lowering lowering = {plan,
                         arena,
                         identify_values(graph, &scratch),
                         defer_fixed,
                         NEW_ARRAY(&scratch, View, plan->model->value_count),
                         .error = error};
    plan->inputs = NEW_ARRAY(arena, Storage *, graph->inputs.count);
    for (int i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.items[i];
        plan->inputs[i] = arena_copy(arena, &(Storage){STORAGE_GIVEN}, sizeof(Storage));
        view_bind(&lowering, input, (View){plan->inputs[i], layout_dense(input->type, &input->shape)});
    }
    bool ok = true;
    EACH_NODE (node, graph) ok = ok && lower_node(&lowering, node);
    ok = ok && lower_outputs(&lowering, graph->sink);
    plan->buffer_size = plan_memory(plan->planned.items, plan->planned.count);
    pages_free(&lowering.computed);
    pages_free(&lowering.converted);
    arena_free(&scratch);
    return ok;
}
