/* Adding steps, and running them. */
#include "runtime/schedule.h"

#include "base/clock.h"
#include "ops/infer.h"

const Kernel *schedule_keep(Schedule *schedule, const Kernel *kernel) {
    if (kernel && kernel->destroy) PUSH(&schedule->arena, schedule->kernels, kernel);
    return kernel;
}

Storage *schedule_reserve(Schedule *schedule, size_t size) {
    Storage *storage = NEW(&schedule->arena, Storage);
    int step = schedule->steps.count;
    *storage = (Storage){.kind = STORAGE_PLANNED, .owner = schedule, .size = size, .first = step, .last = step};
    PUSH(&schedule->arena, schedule->planned, storage);
    return storage;
}

Step *schedule_add(Schedule *schedule, const Node *node, const Kernel *kernel, int operand_count, int result_count) {
    Arena *arena = &schedule->arena;
    Step step = {
        .kernel = kernel,
        .operand_count = operand_count,
        .result_count = result_count,
        .places = NEW_ARRAY(arena, Place, operand_count + result_count),
        .pointers = NEW_ARRAY(arena, void *, operand_count + result_count),
        .scratch = kernel && kernel->scratch_size ? schedule_reserve(schedule, kernel->scratch_size) : NULL,
        .node = node,
        .info = NEW(arena, StepInfo),
    };
    *step.info = (StepInfo){
        .kind = kernel ? STEP_KERNEL : STEP_PLAIN_LOOPS,
        .origin = node_origin(node),
        .label = node_label(node),
        .op = node->type,
        .implementation = kernel ? kernel->name : "plain loops",
    };
    if (kernel) schedule->thread_scratch_size = MAX(schedule->thread_scratch_size, kernel->thread_scratch_size);
    int index = PUSH(arena, schedule->steps, step);
    return &schedule->steps.items[index];
}

void schedule_add_gap(Schedule *schedule, Gap *gap) {
    PUSH(&schedule->arena, schedule->steps, (Step){.gap = gap});
}

void schedule_place(Schedule *schedule, int index, const View *view) {
    Step *step = &schedule->steps.items[schedule->steps.count - 1];
    step->places[index] = (Place){view->storage, (size_t)view->layout.offset * dtype_size(view->layout.type)};
    if (view->storage && view->storage->owner == schedule) view->storage->last = schedule->steps.count - 1;
    if (index == step->operand_count) step->info->shape = view->layout.shape;
    if (!index) step->info->type = view->layout.type;
}

void schedule_free(Schedule *schedule) {
    for (int i = 0; i < schedule->kernels.count; i++) kernel_destroy(schedule->kernels.items[i]);
    for (int i = 0; i < schedule->weights.count; i++) weights_release(schedule->store, schedule->weights.items[i]);
    arena_free(&schedule->arena);
    *schedule = (Schedule){0};
}

void schedule_bind_buffer(const Schedule *schedule, char *buffer) {
    for (int i = 0; i < schedule->planned.count; i++)
        schedule->planned.items[i]->data = buffer + schedule->planned.items[i]->offset;
}

static bool run_loops(const Step *step, Error *error) {
    for (int i = 0; i < step->operand_count; i++) step->in[i].data = step->pointers[i];
    for (int i = 0; i < step->result_count; i++) {
        step->out[i].data = step->pointers[step->operand_count + i];
        if (step->out[i].data) memset(step->out[i].data, 0, tensor_bytes(&step->out[i]));
    }
    return node_eval(step->node, step->in, step->out, error);
}

static bool run_step(const Step *step, ThreadScratch scratch, Error *error) {
    for (int i = 0; i < step->operand_count + step->result_count; i++) {
        const Place *place = &step->places[i];
        step->pointers[i] = place->storage ? place->storage->data + place->offset : NULL;
    }

    if (step->packs) return step->kernel->pack(step->kernel, step->pointers[0], step->pointers[1], error);
    if (!step->kernel) return run_loops(step, error);
    Call call = {
        .kernel = step->kernel,
        .operands = step->pointers,
        .results = step->pointers + step->operand_count,
        .scratch = step->scratch ? step->scratch->data : NULL,
        .threads = scratch,
    };
    return step->kernel->run(&call, error);
}

static bool run_steps(const Schedule *schedule, Range steps, ThreadScratch scratch, bool profiling, Error *error) {
    for (int64_t i = steps.first; i < range_end(steps); i++) {
        const Step *step = &schedule->steps.items[i];
        if (step->gap) {
            if (!run_steps(step->gap->schedule, step->gap->steps, scratch, profiling, error)) return false;
            continue;
        }
        double start = profiling ? clock_seconds() : 0;
        if (!run_step(step, scratch, error)) return node_blame(step->node, error);
        if (!profiling) continue;
        step->info->seconds += clock_seconds() - start;
        step->info->runs++;
    }
    return true;
}

bool schedule_run(const Schedule *schedule, ThreadScratch scratch, bool profiling, Error *error) {
    return run_steps(schedule, (Range){0, schedule->steps.count}, scratch, profiling, error);
}

void schedule_inherit_times(const Schedule *schedule, const Schedule *old) {
    for (int i = 0; i < MIN(schedule->steps.count, old->steps.count); i++) {
        const Step *step = &schedule->steps.items[i], *before = &old->steps.items[i];
        if (step->node != before->node) continue;
        step->info->seconds = before->info->seconds;
        step->info->runs = before->info->runs;
    }
}

static void list_steps(const Schedule *schedule, Range some, Arena *arena, StepInfos *steps) {
    for (int64_t i = some.first; i < range_end(some); i++) {
        const Step *step = &schedule->steps.items[i];
        if (step->gap)
            list_steps(step->gap->schedule, step->gap->steps, arena, steps);
        else
            PUSH(arena, *steps, step->info);
    }
}

void schedule_list(const Schedule *schedule, Arena *arena, StepInfos *steps) {
    list_steps(schedule, (Range){0, schedule->steps.count}, arena, steps);
}

bool schedule_copy_now(void *to, const Layout *to_layout, const void *from, const Layout *from_layout,
                       KernelTarget target, Error *error) {
    if (!shape_count(&to_layout->shape)) return true;
    Arena arena = {0};
    const Kernel *kernel = kernel_create_copy(from_layout, to_layout, target, &arena);
    bool ok = kernel || FAIL_UNSUPPORTED(error, "cannot convert %s to %s", dtype_name(from_layout->type),
                                         dtype_name(to_layout->type));
    if (ok) {
        size_t stride = thread_scratch_stride(kernel->thread_scratch_size);
        Call call = {
            .kernel = kernel,
            .operands = (void *[]){(void *)from},
            .results = &to,
            .threads = {arena_alloc(&arena, stride * (size_t)target.threads), stride},
        };
        ok = kernel->run(&call, error);
    }
    arena_free(&arena);
    return ok;
}
