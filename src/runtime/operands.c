/* Copies, conversions and packing: as steps for what varies, and as requests for weights for what is fixed. */
#include "runtime/lowering.h"

View *view_slot(const Lowered *lowered, const Value *value) {
    View **slot = &lowered->views[value->id];
    if (!*slot) *slot = NEW(&lowered->graph->model->arena, View);
    return *slot;
}

View view_allocate(Lowering *lowering, const Layout *layout) {
    return (View){schedule_reserve(lowering->schedule, layout_bytes(layout)), *layout};
}

View view_of(Lowering *lowering, const Value *value) {
    View *view = view_slot(lowering->lowered, value);
    if (!view->storage) {
        view->storage = NEW(&value->graph->model->arena, Storage);
        *view->storage = (Storage){.kind = STORAGE_FIXED, .root = value};
        view->layout = layout_dense(value->type, &value->shape);
        /* A file may change, so steps read it only while they make weights. */
        const Constant *constant = value->constant;
        if (constant && !constant->source && !(constant->mapped && lowering->lowered->defer_fixed))
            view->storage->data = (char *)constant->bytes.data;
    }
    return *view;
}

static bool is_own(const Lowering *lowering, const Storage *storage) {
    return storage && storage->owner == lowering->schedule;
}

void view_bind(Lowering *lowering, const Value *value, View view) {
    *view_slot(lowering->lowered, value) = view;
    if (is_own(lowering, view.storage))
        EACH_USE (use, value) view.storage->readers_left++;
}

View view_allocate_for(Lowering *lowering, const Value *value) {
    Layout dense = layout_dense(value->type, &value->shape);
    View view = view_allocate(lowering, &dense);
    view_bind(lowering, value, view);
    return view;
}

void views_release(Lowering *lowering, const Node *node) {
    for (int slot = 0; slot < node->input_count; slot++) {
        Storage *storage = node->inputs[slot] ? view_slot(lowering->lowered, node->inputs[slot])->storage : NULL;
        if (is_own(lowering, storage)) storage->readers_left--;
    }
}

bool view_is_expendable(const Lowering *lowering, const View *view) {
    return is_own(lowering, view->storage) && view->storage->readers_left == 1 && !view->layout.offset &&
           view->storage->size == layout_bytes(&view->layout);
}

static void key_add_layout(Key *key, Arena *arena, const Layout *layout) {
    size_t size = (size_t)layout->shape.rank * sizeof(int64_t);
    const int64_t facts[] = {layout->type, layout->offset};
    KEY_ADD(key, arena, facts);
    key_add_sized(key, arena, layout->shape.dims, size);
    key_add(key, arena, layout->strides, size);
}

static Storage *request_weight(Lowering *lowering, const View *source, const Layout *wanted, const Kernel *packer) {
    Arena *arena = &lowering->schedule->arena;
    Key key = {0};
    key_add_layout(&key, arena, &source->layout);
    key_add_layout(&key, arena, wanted);
    Key form = packer ? packer->packing.form : (Key){0};
    key_add_sized(&key, arena, form.items, (size_t)form.count);
    key_add_recipe(&key, arena, source->storage->root);

    WeightRequest *request = NEW(arena, WeightRequest);
    *request = (WeightRequest){
        .source = *source,
        .wanted = *wanted,
        .packer = packer,
        .key = {key.items, (size_t)key.count},
        .size = packer ? packer->packing.size : layout_bytes(wanted),
        .target = NEW(arena, Storage),
    };
    request->target->kind = STORAGE_GIVEN;
    PUSH(arena, lowering->schedule->requests, request);
    return request->target;
}

/* The view may be a broadcast or a slice, so it is the whole value beneath it that is kept. */
static void make_readable(Lowering *lowering, View *view) {
    if (view->storage->kind != STORAGE_FIXED || view->storage->data) return;
    const Value *root = view->storage->root;
    View whole = {view->storage, layout_dense(root->type, &root->shape)};
    view->storage = request_weight(lowering, &whole, &whole.layout, NULL);
}

bool view_copy(Lowering *lowering, const Node *reader, View from, const View *to) {
    Schedule *schedule = lowering->schedule;
    if (!shape_count(&to->layout.shape)) return true;
    const Kernel *kernel = kernel_create_copy(&from.layout, &to->layout, lowering->lowered->target, &schedule->arena);
    if (!kernel)
        return FAIL_UNSUPPORTED(lowering->error, "cannot convert %s to %s", dtype_name(from.layout.type),
                                dtype_name(to->layout.type));
    make_readable(lowering, &from);
    Step *step = schedule_add(schedule, reader, kernel, 1, 1);
    step->info->kind = from.layout.type == to->layout.type ? STEP_REORDER : STEP_CAST;
    schedule_place(schedule, 0, &from);
    schedule_place(schedule, 1, to);
    return true;
}

/* A storage may since have been overwritten in place, so a copy is known by what wrote its source last. */
static void **copy_slot(Lowering *lowering, const View *source, const Layout *wanted) {
    Arena *arena = &lowering->schedule->arena;
    size_t strides = (size_t)wanted->shape.rank * sizeof(int64_t);
    const int64_t facts[] = {(int64_t)(intptr_t)source->storage, source->storage->writes, source->layout.offset,
                             source->layout.type, wanted->type};
    char *key = arena_alloc(arena, sizeof facts + 3 * strides), *end = mempcpy(key, facts, sizeof facts);
    end = mempcpy(end, wanted->shape.dims, strides);
    end = mempcpy(end, source->layout.strides, strides);
    end = mempcpy(end, wanted->strides, strides);
    return table_slot_bytes(&lowering->copies, arena, key, (size_t)(end - key));
}

bool view_conform(Lowering *lowering, const Node *reader, View *view, const Layout *wanted, bool exclusive) {
    if (!shape_count(&wanted->shape)) {
        *view = view_allocate(lowering, wanted);
        return true;
    }
    if (layout_lies_as(&view->layout, wanted)) {
        make_readable(lowering, view);
        return true;
    }
    if (view->storage->kind == STORAGE_FIXED) {
        *view = (View){request_weight(lowering, view, wanted, NULL), *wanted};
        return true;
    }

    void **shared = exclusive ? NULL : copy_slot(lowering, view, wanted);
    if (shared && *shared) {
        *view = *(const View *)*shared;
        return true;
    }
    View copy = view_allocate(lowering, wanted);
    if (!view_copy(lowering, reader, *view, &copy)) return false;
    *view = copy;
    if (!shared) return true;
    /* Later readers may come, so nobody may take it in place. */
    copy.storage->readers_left++;
    *shared = arena_copy(&lowering->schedule->arena, &copy, sizeof copy);
    return true;
}

bool view_dense(Lowering *lowering, const Node *reader, const Value *value, View *view) {
    Layout dense = layout_dense(value->type, &value->shape);
    *view = view_of(lowering, value);
    return view_conform(lowering, reader, view, &dense, false);
}

bool view_pack(Lowering *lowering, const Node *reader, View *view, const Kernel *kernel) {
    Schedule *schedule = lowering->schedule;
    const Layout *wanted = &kernel->operands[kernel->packing.operand];
    if (view->storage->kind == STORAGE_FIXED) {
        *view = (View){request_weight(lowering, view, wanted, kernel), *wanted};
        return true;
    }
    if (!view_conform(lowering, reader, view, wanted, false)) return false;

    View packed = {schedule_reserve(schedule, kernel->packing.size), *wanted};
    Step *step = schedule_add(schedule, reader, NULL, 1, 1);
    step->kernel = kernel;
    step->packs = true;
    step->info->kind = STEP_REORDER;
    step->info->implementation = "pack";
    schedule_place(schedule, 0, view);
    schedule_place(schedule, 1, &packed);
    *view = packed;
    return true;
}
