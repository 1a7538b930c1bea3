/* The public functions for running. */
#include "api/handles.h"
#include "base/forks.h"
#include "session/samples.h"

#include <stdlib.h>
#include <unistd.h>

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
    Bytes *buffers; /* the caller's, by output */
    Bytes *targets; /* of the last run: those buffers, or what the allocator gave */
    bf16r_allocator *allocator;
    void *allocator_argument;
    Results results;                   /* of the last run, if it succeeded */
    Table input_places, output_places; /* from a name to its entry of `inputs` or `buffers` */
    Rescued rescued;
    bool takes_any_shape;
    Arena arena;
};

/* A buffer is only filled after the run, so that the result stays valid whatever the caller then does with it. */
static bool place_output(void *argument, int output, Tensor *tensor, Error *error) {
    bf16r_context *context = argument;
    const char *name = context->graph->sink->inputs[output]->name;
    Bytes buffer = context->targets[output] = context->buffers[output];
    if (!buffer.data && !context->allocator) return true;
    if (tensor->type == TYPE_SEQUENCE) return FAIL(error, "output \"%s\" is a sequence, and fits no buffer", name);
    if (buffer.data)
        return tensor_bytes(tensor) <= buffer.size ||
               FAIL(error, "output \"%s\" is %s%s, which does not fit a buffer of %zu bytes", name,
                    dtype_name(tensor->type), shape_text(&tensor->shape).text, buffer.size);

    if (context->allocator(context->allocator_argument, (size_t)output, (bf16r_type)tensor->type, tensor->shape.rank,
                           tensor->shape.dims, &tensor->data))
        return FAIL_CANCELLED(error);
    context->targets[output] = (Bytes){tensor->data, tensor->data ? tensor_bytes(tensor) : 0};
    return true;
}

bf16r_error *bf16r_context_new(const bf16r_model *model, int threads, bf16r_context **context) {
    Error error;
    bf16r_model *shared = api_retain(model);
    forks_hold();
    pthread_mutex_lock(&shared->lock);
    bool ok = shared->executable || executable_create(shared->model, &shared->executable, &error);
    pthread_mutex_unlock(&shared->lock);
    forks_release();
    *context = NULL;
    if (!ok) {
        bf16r_model_free(shared);
        return api_outcome(false, &error);
    }

    bf16r_context *made = *context = api_allocate(sizeof *made);
    RunOptions options = {.threads = threads};
    if (getentropy(&options.seed, sizeof options.seed)) options.seed = (uintptr_t)made;
    *made = (bf16r_context){
        .model = shared,
        .graph = shared->model->graph,
        .context = context_create(shared->executable, &options),
    };
    made->inputs = NEW_ARRAY(&made->arena, Tensor, made->graph->inputs.count);
    made->buffers = NEW_ARRAY(&made->arena, Bytes, made->graph->sink->input_count);
    made->targets = NEW_ARRAY(&made->arena, Bytes, made->graph->sink->input_count);
    context_place_outputs(made->context, place_output, made);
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
static bool check_input(const bf16r_context *context, const Value *input, const Tensor *given, Error *error) {
    if (context->takes_any_shape && given->type == input->type) return true;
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
              check_input(context, context->graph->inputs.items[index], &given, &error);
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

void bf16r_set_allocator(bf16r_context *context, bf16r_allocator *allocator, void *argument) {
    context->allocator = allocator;
    context->allocator_argument = argument;
}

bf16r_error *bf16r_context_set_option(bf16r_context *context, const char *option, int on) {
    Error error;
    OptionId id;
    if (!option_find(option, &id) || !(option_at(id)->jobs & JOB_CONTEXT))
        return api_outcome(FAIL_USAGE(&error, "there is no option \"%s\" of a context", option), &error);

    if (id == OPTION_ONEDNN) context_change_options(context->context)->onednn_only = on;
    if (id == OPTION_LAST_TOKEN) context_change_options(context->context)->last_token = on;
    if (id == OPTION_NO_FUSE) context_change_options(context->context)->no_fuse = on;
    if (id == OPTION_ANY_SHAPE) context->takes_any_shape = on;
    if (id == OPTION_NO_SPIN) context_threading(context->context)->no_spin = on;
    return NULL;
}

void bf16r_context_set_seed(bf16r_context *context, uint64_t seed) {
    context_seed(context->context, seed);
}

void bf16r_context_set_cores(bf16r_context *context, int cores) {
    context_threading(context->context)->cores = cores;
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

/* Whether the result is still to be copied to the caller's memory. */
static bool is_pending(const bf16r_context *context, int output) {
    const void *target = context->targets[output].data;
    return target && target != context->results.items[output].data;
}

static bool deliver(const bf16r_context *context, int output, Error *error) {
    const Tensor *result = &context->results.items[output];
    if (!context_fetch(context->context, output, error)) return false;
    Tensor target = {.type = result->type, .data = (void *)context->targets[output].data};
    tensor_copy(&target, 0, result, 0, shape_count(&result->shape));
    return true;
}

static bool would_be_lost(const bf16r_context *context, const Tensor *result) {
    Bytes own = {result->data, result->data ? tensor_bytes(result) : 0};
    for (int i = 0; i < context->results.count; i++)
        if (is_pending(context, i) && bytes_overlap(own, context->targets[i])) return true;
    for (int i = 0; i < context->rescued.copies.count; i++)
        if (bytes_overlap(own, context->rescued.copies.items[i])) return true;
    return false;
}

/* A result may be a view of an input whose memory the caller has also given for an output, so it is copied aside. So is
 * a view of the last run's copies, which may have come back as inputs. */
static bool rescue_views(bf16r_context *context, Error *error) {
    const Results *results = &context->results;
    bool at_risk = context->rescued.copies.count;
    for (int i = 0; i < results->count; i++) at_risk |= is_pending(context, i);
    if (!at_risk) return true;

    Rescued rescued = {0};
    bool ok = true;
    for (int i = 0; ok && i < results->count; i++) {
        Tensor *result = (Tensor *)&results->items[i];
        if (!would_be_lost(context, result)) continue;
        ok = tensor_clone(result, result, result->type, &rescued.arena, error);
        PUSH(&rescued.arena, rescued.copies, (Bytes){result->data, tensor_bytes(result)});
    }
    arena_free(&context->rescued.arena);
    context->rescued = rescued;
    return ok;
}

bf16r_error *bf16r_try(bf16r_context *context) {
    Error error;
    bool ok = context_try(context->context, context->inputs, &context->results, &error);
    ok = ok && rescue_views(context, &error);
    for (int i = 0; ok && i < context->results.count; i++) ok = !is_pending(context, i) || deliver(context, i, &error);
    if (!ok) context->results = (Results){0};
    return api_outcome(ok, &error);
}

void bf16r_commit(bf16r_context *context) {
    if (!context->results.count) return;
    context_commit(context->context);
    forget_carried_inputs(context);
}

bf16r_error *bf16r_run(bf16r_context *context) {
    bf16r_error *error = bf16r_try(context);
    bf16r_commit(context);
    return error;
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
