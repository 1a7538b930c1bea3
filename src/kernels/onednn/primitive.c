/* Primitives, reorders, and the search for an implementation that is fast. */
#include "kernels/onednn/onednn.h"

#include "base/bf16.h"
#include "base/table.h"
#include "kernels/isa.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* Each kept primitive takes some 60 kB, and new sizes would fill oneDNN's 1,024 places. Where every product is
 * oneDNN's, sizes that come again need them all. */
static void limit_cache(void) {
    enum { PRIMITIVES = 32 };
    if (!getenv("ONEDNN_PRIMITIVE_CACHE_CAPACITY") && !cpu_isa().bf16_on_onednn)
        dnnl_set_primitive_cache_capacity(PRIMITIVES);
}

void kernel_forget_code(void) {
    int capacity;
    dnnl_get_primitive_cache_capacity(&capacity);
    dnnl_set_primitive_cache_capacity(0);
    dnnl_set_primitive_cache_capacity(capacity);
}

Primitive *primitive_open(Kernel *kernel) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, limit_cache);
    Primitive *primitive = NEW(kernel->arena, Primitive);
    Primitives *state = kernel->state;
    PUSH(kernel->arena, state->primitives, primitive);
    dnnl_engine_create(&primitive->engine, dnnl_cpu, 0);
    dnnl_stream_create(&primitive->stream, primitive->engine, dnnl_stream_default_flags);
    dnnl_primitive_attr_create(&primitive->attributes);
    /* The library's own scratchpad is not safe across threads, and the environment could lower fp32 behind our back. */
    dnnl_primitive_attr_set_scratchpad_mode(primitive->attributes, dnnl_scratchpad_mode_user);
    dnnl_primitive_attr_set_fpmath_mode(primitive->attributes, dnnl_fpmath_mode_strict);
    return primitive;
}

void primitive_destroy(const Primitive *primitive) {
    for (int i = 0; i < primitive->argument_count; i++) dnnl_memory_destroy(primitive->arguments[i].memory);
    for (int i = 0; i < primitive->descriptor_count; i++) dnnl_memory_desc_destroy(primitive->descriptors[i]);
    dnnl_primitive_destroy(primitive->handle);
    dnnl_primitive_desc_destroy(primitive->description);
    dnnl_primitive_attr_destroy(primitive->attributes);
    dnnl_stream_destroy(primitive->stream);
    dnnl_engine_destroy(primitive->engine);
}

static dnnl_data_type_t onednn_type(DType type) {
    switch (type) {
    case TYPE_F32: return dnnl_f32;
    case TYPE_BF16: return dnnl_bf16;
    default: return dnnl_data_type_undef;
    }
}

dnnl_memory_desc_t primitive_describe(Primitive *primitive, const Layout *layout) {
    dnnl_memory_desc_t *descriptor = &primitive->descriptors[primitive->descriptor_count++];
    dnnl_memory_desc_create_with_strides(descriptor, layout->shape.rank, layout->shape.dims, onednn_type(layout->type),
                                         layout->strides);
    return *descriptor;
}

dnnl_memory_desc_t primitive_describe_any(Primitive *primitive, DType type, const Shape *shape) {
    dnnl_memory_desc_t *descriptor = &primitive->descriptors[primitive->descriptor_count++];
    dnnl_memory_desc_create_with_tag(descriptor, shape->rank, shape->dims, onednn_type(type), dnnl_format_tag_any);
    return *descriptor;
}

void primitive_bind(Primitive *primitive, int argument, int source, const_dnnl_memory_desc_t descriptor) {
    dnnl_exec_arg_t *bound = &primitive->arguments[primitive->argument_count];
    if (!descriptor)
        descriptor = dnnl_primitive_desc_query_md(primitive->description, dnnl_query_exec_arg_md, argument);
    bound->arg = argument;
    dnnl_memory_create(&bound->memory, descriptor, primitive->engine, DNNL_MEMORY_NONE);
    primitive->sources[primitive->argument_count++] = source;
}

static bool is_slow(const char *name) {
    return strstr(name, "ref") || strstr(name, "simple");
}

bool primitive_build(Primitive *primitive, dnnl_status_t status, bool tolerate_slow) {
    if (status != dnnl_success) return false;
    dnnl_primitive_desc_query(primitive->description, dnnl_query_impl_info_str, 0, (void *)&primitive->name);
    if ((is_slow(primitive->name) && !tolerate_slow) ||
        dnnl_primitive_create(&primitive->handle, primitive->description) != dnnl_success)
        return false;
    const_dnnl_memory_desc_t scratchpad =
        dnnl_primitive_desc_query_md(primitive->description, dnnl_query_scratchpad_md, 0);
    primitive->scratch_size = dnnl_memory_desc_get_size(scratchpad);
    if (primitive->scratch_size) primitive_bind(primitive, DNNL_ARG_SCRATCHPAD, FROM_SCRATCH, scratchpad);
    return true;
}

bool primitive_run(const Primitive *primitive, void *const *operands, void *const *results, void *scratch,
                   Error *error) {
    for (int i = 0; i < primitive->argument_count; i++) {
        int source = primitive->sources[i];
        void *data = scratch;
        if (source >= 0)
            data = operands[source];
        else if (source != FROM_SCRATCH)
            data = results[source - FROM_RESULT];
        dnnl_memory_set_data_handle(primitive->arguments[i].memory, data);
    }
    dnnl_status_t status =
        dnnl_primitive_execute(primitive->handle, primitive->stream, primitive->argument_count, primitive->arguments);
    return status == dnnl_success || FAIL(error, "oneDNN's %s failed with status %d", primitive->name, status);
}

Primitive *reorder_create(Kernel *kernel, const Layout *plain, const_dnnl_memory_desc_t other, bool to_plain) {
    Primitive *primitive = primitive_open(kernel);
    const_dnnl_memory_desc_t own = primitive_describe(primitive, plain), from = to_plain ? other : own,
                             to = to_plain ? own : other;
    /* Packing runs outside any step, so there is no scratch for it; plain reorders need none. */
    dnnl_status_t status = dnnl_reorder_primitive_desc_create(&primitive->description, from, primitive->engine, to,
                                                              primitive->engine, NULL);
    if (!primitive_build(primitive, status, true)) return NULL;
    primitive_bind(primitive, DNNL_ARG_FROM, 0, from);
    primitive_bind(primitive, DNNL_ARG_TO, FROM_RESULT, to);
    return primitive;
}

static Key descriptor_key(const_dnnl_memory_desc_t descriptor, Arena *arena) {
    int rank = 0, blocks = 0;
    dnnl_data_type_t type = dnnl_f32;
    dnnl_memory_desc_query(descriptor, dnnl_query_ndims_s32, &rank);
    dnnl_memory_desc_query(descriptor, dnnl_query_inner_nblks_s32, &blocks);
    dnnl_memory_desc_query(descriptor, dnnl_query_data_type, &type);
    const dnnl_query_t lists[] = {dnnl_query_padded_dims, dnnl_query_strides, dnnl_query_inner_blks,
                                  dnnl_query_inner_idxs};
    Key key = {0};
    KEY_ADD(&key, arena, type);

    for (int i = 0; i < COUNT_OF(lists); i++) {
        const dnnl_dims_t *list = NULL;
        dnnl_memory_desc_query(descriptor, lists[i], (void *)&list);
        if (list) key_add_sized(&key, arena, *list, (size_t)(i < 2 ? rank : blocks) * sizeof(dnnl_dim_t));
    }
    return key;
}

static bool run_packer(const Kernel *kernel, const void *from, void *to, Error *error) {
    const Primitives *state = kernel->state;
    return primitive_run(state->packer, (void *[]){(void *)from}, (void *[]){to}, NULL, error);
}

bool primitive_request_packing(Kernel *kernel, const Primitive *primitive, int operand, const Layout *seen) {
    const_dnnl_memory_desc_t packed = dnnl_primitive_desc_query_md(primitive->description, dnnl_query_weights_md, 0);
    Primitives *state = kernel->state;
    state->packer = reorder_create(kernel, seen, packed, false);
    kernel->packing = (Packing){
        .operand = operand, .size = dnnl_memory_desc_get_size(packed), .form = descriptor_key(packed, kernel->arena)};
    kernel->pack = run_packer;
    return state->packer;
}

static bool run_main_primitive(Call *call, Error *error) {
    const Kernel *kernel = call->kernel;
    const Primitives *state = kernel->state;
    return primitive_run(state->primitives.items[0], call->operands, call->results, call->scratch, error);
}

static size_t widened_size(const Kernel *kernel) {
    return 2 * kernel->packing.size;
}

static bool pack_and_narrow(const Kernel *kernel, const void *from, void *to, Error *error) {
    Pages wide = {0};
    bool ok = pages_reserve(&wide, widened_size(kernel), error) && run_packer(kernel, from, wide.data, error);
    if (ok) bf16_from_floats(to, wide.data, kernel->packing.size / 2, ROUND_TRUNCATE);
    pages_free(&wide);
    return ok;
}

static char *widened_weights(const Call *call) {
    return call->scratch + call->kernel->scratch_size - widened_size(call->kernel);
}

static void widen_weights(void *argument, Range part, int thread) {
    (void)thread;
    const Call *call = argument;
    routines_for_cpu()->load((float *)widened_weights(call) + part.first, 1,
                             element_at(call->operands[call->kernel->packing.operand], TYPE_BF16, part.first),
                             TYPE_BF16, 1, part.count);
}

static bool run_widening(Call *call, Error *error) {
    const Kernel *kernel = call->kernel;
    const int64_t count = (int64_t)kernel->packing.size / 2;
    void *operands[MAX_ARGUMENTS];
    memcpy((void *)operands, (const void *)call->operands, (size_t)kernel->operand_count * sizeof(void *));
    operands[kernel->packing.operand] = widened_weights(call);
    parallel_for(threads_for(kernel, count), count, widen_weights, call);
    return primitive_run(((const Primitives *)kernel->state)->primitives.items[0], operands, call->results,
                         call->scratch, error);
}

/* An emulated convolution's weights stay bf16, in oneDNN's order, and are widened for each run. It uses each many
 * times, so that costs little. */
static void keep_weights_narrow(const KernelRequest *request, Kernel *kernel) {
    if (!kernel->emulated || kernel->pack != run_packer || kernel->spec->kind == KERNEL_MATMUL ||
        !request->operands[kernel->packing.operand].fixed)
        return;
    kernel->scratch_size = align_up(kernel->scratch_size, CACHE_LINE) + kernel->packing.size;
    kernel->packing.size /= 2;
    const DType narrow = TYPE_BF16;
    KEY_ADD(&kernel->packing.form, kernel->arena, narrow);
    kernel->pack = pack_and_narrow;
    kernel->run = run_widening;
}

static void destroy_primitives(const Kernel *kernel) {
    const Primitives *state = kernel->state;
    for (int i = 0; i < state->primitives.count; i++) primitive_destroy(state->primitives.items[i]);
}

DType primitive_result_type(const Layout *result, Attempt attempt) {
    return result->type == TYPE_BF16 && attempt.type == TYPE_BF16 ? TYPE_BF16 : TYPE_F32;
}

static bool is_worth_trying(const KernelRequest *request, Attempt attempt, bool in_bf16) {
    bool native = in_bf16 && cpu_has_bf16();
    if (attempt.type == TYPE_BF16) return native;
    if (!request->epilogue.program) return true;
    /* An epilogue is given up before bf16 is, before a fast implementation is, and before the tiles are, which might
     * take the product alone and keep its weights in bf16. */
    return !native && !attempt.tolerate_slow && !(in_bf16 && request->target.tiles);
}

bool primitive_try_forms(const KernelRequest *request, Kernel *reply, Builder *build) {
    static const Attempt attempts[] = {
        {.type = TYPE_BF16, .as_they_lie = true},  {.type = TYPE_BF16},
        {.type = TYPE_F32, .as_they_lie = true},   {.type = TYPE_F32},
        {.type = TYPE_F32, .tolerate_slow = true},
    };
    bool in_bf16 = request->operands[0].layout.type == TYPE_BF16 && request->operands[1].layout.type == TYPE_BF16;
    for (int i = 0; i < COUNT_OF(attempts); i++) {
        if (!is_worth_trying(request, attempts[i], in_bf16)) continue;
        Kernel kernel = kernel_draft(request, reply->arena);
        kernel.state = NEW(kernel.arena, Primitives);
        kernel.run = run_main_primitive;
        kernel.destroy = destroy_primitives;
        const Primitive *primitive = build(request, &kernel, attempts[i]);
        if (!primitive) {
            kernel_destroy(&kernel);
            continue;
        }

        kernel.name = primitive->name;
        kernel.slow = is_slow(primitive->name);
        kernel.emulated = in_bf16 && attempts[i].type == TYPE_F32;
        kernel.scratch_size = MAX(kernel.scratch_size, primitive->scratch_size);
        keep_weights_narrow(request, &kernel);
        *reply = kernel;
        return true;
    }
    return false;
}
