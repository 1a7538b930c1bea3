/* Copies, conversions and packing: as steps for what varies, and once, into the weight store, for what is fixed. */
#include "runtime/operands.h"

static size_t bytes_of(const Layout *layout) {
    return (size_t)shape_count(&layout->shape) * dtype_size(layout->type);
}

static Storage *plan_storage(Lowering *lowering, size_t size) {
    int step = lowering->plan->steps.count;
    Storage *storage = arena_copy(
        lowering->arena, &(Storage){STORAGE_PLANNED, .size = size, .first = step, .last = step}, sizeof *storage);
    PUSH(lowering->arena, lowering->plan->planned, storage);
    return storage;
}

View view_allocate(Lowering *lowering, const Layout *layout) {
    return (View){plan_storage(lowering, bytes_of(layout)), *layout};
}

View view_of(Lowering *lowering, const Value *value) {
    View *view = &lowering->views[value->id];
    if (!view->storage) {
        view->storage = arena_copy(lowering->arena, &(Storage){STORAGE_FIXED, .root = value}, sizeof(Storage));
        view->layout = layout_dense(value->type, &value->shape);
        if (value->constant && !value->constant->from_f32) view->storage->data = (char *)value->constant->bytes.data;
    }
    return *view;
}

void view_bind(Lowering *lowering, const Value *value, View view) {
    lowering->views[value->id] = view;
    EACH_USE (use, value) view.storage->readers_left++;
}

Kernel *kernel_open(Lowering *lowering, int operand_count) {
    Kernel *kernel = NEW(lowering->arena, Kernel);
    *kernel = (Kernel){.operand_count = operand_count,
                       .operands = NEW_ARRAY(lowering->arena, Operand, operand_count),
                       .onednn_only = options_of(lowering)->onednn_only,
                       .arena = lowering->arena};
    PUSH(lowering->arena, lowering->plan->kernels, kernel);
    return kernel;
}

Step *step_add(Lowering *lowering, const Node *node, Kernel *kernel, int operand_count, int result_count) {
    Step step = {
        {kernel ? STEP_KERNEL : STEP_PLAIN_LOOPS, node_label(node), node->type, kernel ? kernel->name : "plain loops"},
        node,
        kernel,
        false,
        operand_count,
        result_count};
    step.places = NEW_ARRAY(lowering->arena, struct Place, operand_count + result_count);
    step.pointers = NEW_ARRAY(lowering->arena, void *, operand_count + result_count);
    if (kernel && kernel->scratch_size) step.scratch = plan_storage(lowering, kernel->scratch_size);
    int index = PUSH(lowering->arena, lowering->plan->steps, step);
    return &lowering->plan->steps.items[index];
}

void step_place(Lowering *lowering, Step *step, int index, const View *view) {
    step->places[index] = (struct Place){view->storage, (size_t)view->layout.offset * dtype_size(view->layout.type)};
    if (view->storage) view->storage->last = lowering->plan->steps.count - 1;
    if (index == step->operand_count) step->info.shape = view->layout.shape;
    if (!index) step->info.type = view->layout.type;
}

/* Copies of all types exist, and conversions among those that kernels ask for. */
static Kernel *copy_kernel(Lowering *lowering, const Layout *from, const Layout *to) {
    Kernel *kernel = kernel_open(lowering, 1);
    map_append(&kernel->spec.program, (MapInstruction){MAP_COPY});
    kernel->operands[0].layout = *from;
    kernel->operands[0].layout.offset = 0;
    kernel->results[0] = *to;
    if (kernel_create(kernel)) return kernel;
    error_set(lowering->error, ERROR_UNSUPPORTED, "cannot convert %s to %s", dtype_name(from->type),
              dtype_name(to->type));
    return NULL;
}

static bool lies_as(const Layout *layout, const Layout *wanted) {
    return layout->type == wanted->type && layout_same_strides(layout, wanted);
}

static uint64_t hash_layout(uint64_t hash, const Layout *layout) {
    size_t size = (size_t)layout->shape.rank * sizeof(int64_t);
    hash = HASH(hash, ((int64_t[]){layout->type, layout->offset}));
    return hash_bytes(hash_bytes(hash, layout->shape.dims, size), layout->strides, size);
}

/* How one weight is made from a fixed view. */
typedef struct {
    Lowering *lowering;
    View view;
    const Layout *wanted;
    const Kernel *packer; /* NULL if `wanted` is the final form */
} Recipe;

static bool convert_now(const Recipe *recipe, const char *from, void *to) {
    Lowering *lowering = recipe->lowering;
    Pages scratch = {0};
    const Kernel *kernel = copy_kernel(lowering, &recipe->view.layout, recipe->wanted);
    bool ok = kernel && pages_reserve(&scratch, kernel->scratch_size, lowering->error) &&
              kernel->run(kernel, (void *[]){(void *)from}, &to, scratch.data, lowering->error);
    pages_free(&scratch);
    return ok;
}

static bool is_whole(const Layout *layout, const Value *value) {
    Layout dense = layout_dense(value->type, &value->shape);
    return !layout->offset && lies_as(layout, &dense);
}

static bool make_weight(void *argument, void *data, Error *error) {
    const Recipe *recipe = argument;
    const Layout *layout = &recipe->view.layout;
    const Value *root = recipe->view.storage->root;
    Lowering *lowering = recipe->lowering;
    const void *base = recipe->view.storage->data;
    if (!base && root->constant && !recipe->packer && is_whole(layout, root) && lies_as(layout, recipe->wanted)) {
        round_weight(root->constant, data);
        constant_release(root->constant);
        return true;
    }
    bool ok = base || evaluate_fixed(lowering->plan->context, root, &lowering->computed, &base, error);
    const char *source = ok ? (const char *)base + (size_t)layout->offset * dtype_size(layout->type) : NULL;
    if (ok && recipe->packer && !lies_as(layout, recipe->wanted)) {
        ok = pages_reserve(&lowering->converted, bytes_of(recipe->wanted), error) &&
             convert_now(recipe, source, lowering->converted.data);
        source = lowering->converted.data;
    }
    ok = ok && (recipe->packer ? recipe->packer->pack(recipe->packer, source, data, error)
                               : convert_now(recipe, source, data));
    constant_release(root->constant);
    return ok;
}

static bool acquire(Lowering *lowering, View *view, const Layout *wanted, const Kernel *packer,
                    const Operand *operand) {
    Plan *plan = lowering->plan;
    Recipe recipe = {lowering, *view, wanted, packer};
    uint64_t key = hash_layout(lowering->identities[view->storage->root->id].key, &view->layout);
    key = hash_layout(packer ? HASH(key, operand->packing) : key, wanted);
    Weight *weight;
    if (!weights_acquire(plan->store, key, packer ? operand->packed_size : bytes_of(wanted), make_weight, &recipe,
                         &weight, lowering->error))
        return false;
    PUSH(lowering->arena, plan->weights, weight);
    *view = (View){arena_copy(lowering->arena, &(Storage){STORAGE_GIVEN, weight->data}, sizeof(Storage)), *wanted};
    return true;
}

static bool conform_fixed(Lowering *lowering, View *view, const Layout *wanted) {
    if (!lies_as(&view->layout, wanted)) return acquire(lowering, view, wanted, NULL, NULL);
    if (view->storage->data) return true;
    /* The view may be a broadcast or a slice, so it is the whole value beneath it that is kept. */
    const Value *root = view->storage->root;
    Layout dense = layout_dense(root->type, &root->shape);
    View whole = {view->storage, dense};
    if (!acquire(lowering, &whole, &dense, NULL, NULL)) return false;
    view->storage->data = whole.storage->data;
    return true;
}

bool view_conform(Lowering *lowering, const Node *reader, View *view, const Layout *wanted, bool exclusive) {
    if (!shape_count(&wanted->shape)) {
        *view = view_allocate(lowering, wanted);
        return true;
    }
    if (view->storage->kind == STORAGE_FIXED) return conform_fixed(lowering, view, wanted);
    if (lies_as(&view->layout, wanted)) return true;
    uint64_t *key =
        arena_copy(lowering->arena,
                   &(uint64_t){hash_layout(hash_layout(HASH(0, view->storage), &view->layout), wanted)}, sizeof *key);
    /* A storage may since have been overwritten in place, so a copy is known by what wrote its source last. */
    *key = HASH(*key, view->storage->writes);
    const View *shared = exclusive ? NULL : table_get_bytes(&lowering->copies, key, sizeof *key);
    if (shared) {
        *view = *shared;
        return true;
    }
    Kernel *kernel = copy_kernel(lowering, &view->layout, wanted);
    if (!kernel) return false;
    View copy = view_allocate(lowering, wanted);
    Step *step = step_add(lowering, reader, kernel, 1, 1);
    step->info.kind = view->layout.type == wanted->type ? STEP_REORDER : STEP_CAST;
    step_place(lowering, step, 0, view);
    step_place(lowering, step, 1, &copy);
    *view = copy;
    if (exclusive) return true;
    /* Later readers may come, so nobody may take it in place. */
    copy.storage->readers_left++;
    *table_slot_bytes(&lowering->copies, lowering->arena, key, sizeof *key) =
        arena_copy(lowering->arena, &copy, sizeof copy);
    return true;
}

bool view_pack(Lowering *lowering, const Node *reader, View *view, Kernel *kernel, const Operand *operand) {
    if (view->storage->kind == STORAGE_FIXED) return acquire(lowering, view, &operand->layout, kernel, operand);
    if (!view_conform(lowering, reader, view, &operand->layout, false)) return false;
    View packed = {plan_storage(lowering, operand->packed_size), operand->layout};
    Step *step = step_add(lowering, reader, NULL, 1, 1);
    step->kernel = kernel;
    step->packs = true;
    step->info.kind = STEP_REORDER;
    step->info.implementation = "pack";
    step_place(lowering, step, 0, view);
    step_place(lowering, step, 1, &packed);
    *view = packed;
    return true;
}
