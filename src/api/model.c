/* The public functions for errors, models, policies and conversions. */
#include "api/handles.h"
#include "driver/files.h"
#include "formats/xml.h"

#include <stdlib.h>

struct bf16r_error {
    Error error;
};

struct bf16r_policy {
    Policy policy;
};

void *api_allocate(size_t size) {
    void *memory = calloc(1, size);
    if (!memory) abort();
    return memory;
}

bf16r_error *api_outcome(bool ok, const Error *error) {
    return ok ? NULL : memcpy(api_allocate(sizeof(bf16r_error)), error, sizeof *error);
}

bf16r_model *api_retain(const bf16r_model *model) {
    atomic_fetch_add(&((bf16r_model *)model)->references, 1);
    return (bf16r_model *)model;
}

const char *bf16r_version(void) {
    return VERSION;
}

const char *bf16r_error_message(const bf16r_error *error) {
    return error->error.message;
}

void bf16r_error_free(bf16r_error *error) {
    free(error);
}

static bf16r_model *open_handle(void) {
    bf16r_model *handle = api_allocate(sizeof *handle);
    atomic_init(&handle->references, 1);
    pthread_mutex_init(&handle->lock, NULL);
    return handle;
}

static bf16r_error *hand_over(bool ok, bf16r_model *handle, bf16r_model **model, const Error *error) {
    *model = ok ? handle : NULL;
    if (!ok) bf16r_model_free(handle);
    return api_outcome(ok, error);
}

bf16r_error *bf16r_model_load(const char *path, bf16r_model **model) {
    Error error;
    bf16r_model *handle = open_handle();
    return hand_over(load_model(path, &handle->model, &error), handle, model, &error);
}

bf16r_error *bf16r_model_load_memory(const void *data, size_t size, bf16r_model **model) {
    Error error;
    bf16r_model *handle = open_handle();
    return hand_over(load_model_from_memory("(memory)", (Bytes){data, size}, &handle->model, &error), handle, model,
                     &error);
}

bf16r_error *bf16r_rewrite(const bf16r_model *model, const bf16r_policy *policy, bf16r_model **rewritten) {
    Error error;
    bf16r_model *handle = open_handle();
    handle->source = api_retain(model);
    bool ok = copy_model(model->model, &handle->model, &error) &&
              amp_rewrite(handle->model, policy ? &policy->policy : &(Policy){0}, (RewriteOptions){0}, &handle->rewrite,
                          &error);
    return hand_over(ok, handle, rewritten, &error);
}

bf16r_error *bf16r_model_save(const bf16r_model *model, const char *path) {
    Error error;
    return api_outcome(save_model(model->model, path, model->source, &error), &error);
}

void bf16r_model_free(bf16r_model *model) {
    while (model && atomic_fetch_sub(&model->references, 1) == 1) {
        bf16r_model *source = model->source;
        executable_free(model->executable);
        rewrite_free(&model->rewrite);
        model_free(model->model);
        pthread_mutex_destroy(&model->lock);
        free(model);
        model = source;
    }
}

const char *bf16r_model_input(const bf16r_model *model, size_t index) {
    const Values *inputs = &model->model->graph->inputs;
    return index < (size_t)inputs->count ? inputs->items[index]->name : NULL;
}

const char *bf16r_model_output(const bf16r_model *model, size_t index) {
    const Node *sink = model->model->graph->sink;
    return index < (size_t)sink->input_count ? sink->inputs[index]->name : NULL;
}

const char *bf16r_model_decision(const bf16r_model *model, size_t index, const char **op, int *is_bf16,
                                 const char **reason) {
    if (index >= (size_t)model->rewrite.decisions.count) return NULL;
    const Decision *decision = &model->rewrite.decisions.items[index];
    if (op) *op = decision->node->type;
    if (is_bf16) *is_bf16 = decision->precision == PRECISION_BF16;
    if (reason) *reason = decision->reason;
    return decision->label;
}

const char *bf16r_model_cast(const bf16r_model *model, size_t index, bf16r_type *to, const char **reason) {
    if (index >= (size_t)model->rewrite.casts.count) return NULL;
    const Cast *cast = &model->rewrite.casts.items[index];
    if (to) *to = (bf16r_type)cast->to;
    if (reason) *reason = cast->reason;
    return cast->tensor;
}

const char *bf16r_model_warning(const bf16r_model *model, size_t index) {
    return index < (size_t)model->rewrite.warnings.count ? model->rewrite.warnings.items[index] : NULL;
}

bf16r_policy *bf16r_policy_new(void) {
    return api_allocate(sizeof(bf16r_policy));
}

bf16r_error *bf16r_policy_add(bf16r_policy *policy, const char *option, const char *values) {
    Error error;
    PolicyOption which;
    bool ok = policy_option_find(option, &which) ? policy_add_list(&policy->policy, which, values ? values : "", &error)
                                                 : FAIL_USAGE(&error, "there is no policy option \"%s\"", option);
    return api_outcome(ok, &error);
}

bf16r_error *bf16r_policy_add_file(bf16r_policy *policy, const char *path) {
    Error error;
    return api_outcome(policy_read_file(&policy->policy, path, &error), &error);
}

void bf16r_policy_free(bf16r_policy *policy) {
    if (policy) policy_free(&policy->policy);
    free(policy);
}

void bf16r_from_float(uint16_t *to, const float *from, size_t count, bf16r_rounding rounding) {
    bf16_from_floats(to, from, count, rounding == BF16R_TRUNCATE ? ROUND_TRUNCATE : ROUND_NEAREST);
}

void bf16r_to_float(float *to, const uint16_t *from, size_t count) {
    bf16_to_floats(to, from, count);
}
