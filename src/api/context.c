/* The public functions for running. */
#include "api/handles.h"
#include "session/samples.h"

#include <stdlib.h>

/* Results that were copied out of the way of the caller's buffers. */
typedef struct {
    Arena arena;
    LIST(Bytes) copies;
} Rescued;

struct bf16r_context {
    bf16r_model *model;
    const Graph *graph;
    Context *context;
    Tensor *inputs;
    Bytes *buffers;                    /* the caller's, by output */
    Results results;                   /* of the last run, if it succeeded */
    Table input_places, output_places; /* from a name to its entry of `inputs` or `buffers` */
    Rescued rescued;
    Arena arena;
};

bf16r_error *bf16r_context_new(const bf16r_model *model, int threads, bf16r_context **context) {
    Error error;
    bf16r_model *shared = api_retain(model);
    pthread_mutex_lock(&shared->lock);
    bool ok = shared->executable || executable_create(shared->model, &shared->executable, &error);
    pthread_mutex_unlock(&shared->lock);
    *context = NULL;
    if (!ok) {
        bf16r_model_free(shared);
        return api_outcome(false, &error);
    }

    bf16r_context *made = *context = api_allocate(sizeof *made);
    *made = (bf16r_context){shared, shared->model->graph,
                            context_create(shared->executable, &(RunOptions){.threads = threads})};
    made->inputs = NEW_ARRAY(&made->arena, Tensor, made->graph->inputs.count);
    made->buffers = NEW_ARRAY(&made->arena, Bytes, made->graph->sink->input_count);
    for (int i = 0; i < made->graph->inputs.count; i++)
        *table_slot(&made->input_places, &made->arena, made->graph->inputs.items[i]->name) = &made->inputs[i];
    for (int i = made->graph->sink->input_count - 1; i >= 0; i--)
        *table_slot(&made->output_places, &made->arena, made->graph->sink->inputs[i]->name) = &made->buffers[i];
    return NULL;
}

void bf16r_context_free(bf16r_context *context) {
    if (!context) return;
    context_free(context->context);
    bf16r_model_free(context->model);
    arena_free(&context->arena);
    arena_free(&context->rescued.arena);
    free(context);
}

static bool find_input(const bf16r_context *context, const char *name, int *index, Error *error) {
    const Tensor *place = table_get(&context->input_places, name);
    *index = place ? (int)(place - context->inputs) : 0;
    return place || FAIL_USAGE(error, "the model has no input \"%s\"", name);
}

static bool find_output(const bf16r_context *context, const char *name, int *index, Error *error) {
    const Bytes *place = table_get(&context->output_places, name);
    *index = place ? (int)(place - context->buffers) : 0;
    return place || FAIL_USAGE(error, "the model has no output \"%s\"", name);
}

/* The buffer is read in place, so nothing can be converted. */
static bool check_input(const Value *input, const Tensor *given, Error *error) {
    Arena scratch = {0};
    Tensor conformed;
    const char *note;
    bool ok = given->type == input->type ? input_conform(input, given, &scratch, &conformed, &note, error)
                                         : FAIL(error, "input \"%s\" is %s, and the model expects %s", input->name,
                                                dtype_name(given->type), value_describe(input, &scratch));
    arena_free(&scratch);
    return ok;
}

bf16r_error *bf16r_set_input(bf16r_context *context, const char *name, bf16r_type type, int rank, const int64_t *dims,
                             const void *data) {
    Error error;
    Tensor given;
    int index;
    bool ok = find_input(context, name, &index, &error) && api_take_tensor(type, rank, dims, data, &given, &error) &&
              check_input(context->graph->inputs.items[index], &given, &error);
    if (ok) context->inputs[index] = given;
    return api_outcome(ok, &error);
}

void bf16r_clear_inputs(bf16r_context *context) {
    for (int i = 0; i < context->graph->inputs.count; i++) context->inputs[i] = (Tensor){0};
}

bf16r_error *bf16r_set_output(bf16r_context *context, const char *name, void *data, size_t size) {
    Error error;
    int index;
    bool ok = find_output(context, name, &index, &error);
    if (ok) context->buffers[index] = (Bytes){data, size};
    return api_outcome(ok, &error);
}

bf16r_error *bf16r_context_set_option(bf16r_context *context, const char *option, int on) {
    Error error;
    bool ok = true;
    if (!strcmp(option, "onednn"))
        context_change_options(context->context)->onednn_only = on;
    else if (!strcmp(option, "no-fuse"))
        context_change_options(context->context)->no_fuse = on;
    else
        ok = FAIL_USAGE(&error, "there is no option \"%s\"; a context has \"onednn\" and \"no-fuse\"", option);
    return api_outcome(ok, &error);
}

bf16r_error *bf16r_carry(bf16r_context *context, const char *output, const char *input) {
    Error error;
    return api_outcome(context_carry(context->context, output, input, &error), &error);
}

/* What was given for a carried input holds for one run. */
static void forget_carried_inputs(bf16r_context *context) {
    for (int i = 0; i < context->graph->inputs.count; i++)
        if (context_carries_to(context->context, i)) context->inputs[i] = (Tensor){0};
}

void bf16r_reset(bf16r_context *context) {
    context_reset(context->context);
    forget_carried_inputs(context);
    context->results = (Results){0};
}

static bool fill_buffer(const bf16r_context *context, int output, Error *error) {
    const Tensor *result = &context->results.items[output];
    Bytes buffer = context->buffers[output];
    if (result->type == TYPE_SEQUENCE || tensor_bytes(result) > buffer.size)
        return FAIL(error, "output \"%s\" is %s%s, which does not fit a buffer of %zu bytes",
                    context->graph->sink->inputs[output]->name, dtype_name(result->type),
                    shape_text(&result->shape).text, buffer.size);
    if (!context_fetch(context->context, output, error)) return false;
    tensor_copy(&(Tensor){result->type, .data = (void *)buffer.data}, 0, result, 0, shape_count(&result->shape));
    return true;
}

static bool overlaps_any(const Tensor *result, const Bytes *areas, int count) {
    uintptr_t start = (uintptr_t)result->data, end = start + tensor_bytes(result);
    for (int i = 0; i < count; i++) {
        uintptr_t area = (uintptr_t)areas[i].data;
        if (area && area < end && start < area + areas[i].size) return true;
    }
    return false;
}

/* A result may be a view of an input whose memory the caller has also given for an output, so it is copied aside. So is
 * a view of the last run's copies, which may have come back as inputs. */
static bool rescue_views(bf16r_context *context, Error *error) {
    const Results *results = &context->results;
    bool at_risk = context->rescued.copies.count;
    for (int i = 0; i < results->count; i++) at_risk |= context->buffers[i].data != NULL;
    if (!at_risk) return true;

    Rescued rescued = {0};
    bool ok = true;
    for (int i = 0; ok && i < results->count; i++) {
        Tensor *result = (Tensor *)&results->items[i];
        if (!result->data || !(overlaps_any(result, context->buffers, results->count) ||
                               overlaps_any(result, context->rescued.copies.items, context->rescued.copies.count)))
            continue;
        ok = tensor_clone(result, result, result->type, &rescued.arena, error);
        PUSH(&rescued.arena, rescued.copies, (Bytes){result->data, tensor_bytes(result)});
    }
    arena_free(&context->rescued.arena);
    context->rescued = rescued;
    return ok;
}

bf16r_error *bf16r_run(bf16r_context *context) {
    Error error;
    bool ok = context_run(context->context, context->inputs, &context->results, &error);
    if (ok) forget_carried_inputs(context);
    ok = ok && rescue_views(context, &error);
    for (int i = 0; ok && i < context->results.count; i++)
        ok = !context->buffers[i].data || fill_buffer(context, i, &error);
    return api_outcome(ok, &error);
}

static bool find_result(const bf16r_context *context, const char *name, int *index, Error *error) {
    if (!find_output(context, name, index, error)) return false;
    if (!context->results.count) return FAIL_USAGE(error, "there is no run to give \"%s\"", name);
    return context->results.items[*index].type != TYPE_SEQUENCE ||
           FAIL_UNSUPPORTED(error, "output \"%s\" is a sequence", name);
}

bf16r_error *bf16r_get_output(const bf16r_context *context, const char *name, bf16r_type *type, int *rank,
                              const int64_t **dims, const void **data) {
    Error error;
    int index;
    bool ok = find_result(context, name, &index, &error) && (!data || context_fetch(context->context, index, &error));
    if (ok) api_give_tensor(&context->results.items[index], type, rank, dims, data);
    return api_outcome(ok, &error);
}

const char *bf16r_context_warning(const bf16r_context *context, size_t index) {
    const Strings *warnings = context_warnings(context->context);
    return index < (size_t)warnings->count ? warnings->items[index] : NULL;
}
