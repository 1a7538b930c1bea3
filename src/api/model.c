/* The public functions for models. */
#include "api/handles.h"
#include "api/options.h"
#include "formats/model_file.h"
#include "session/load.h"

#include "passes/passes.h"
#include <stdlib.h>

bf16r_model *api_retain(const bf16r_model *model) {
    atomic_fetch_add(&((bf16r_model *)model)->references, 1);
    return (bf16r_model *)model;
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
    return hand_over(model_load(path, &handle->model, &error), handle, model, &error);
}

bf16r_error *bf16r_model_load_memory(const void *data, size_t size, bf16r_model **model) {
    Error error;
    bf16r_model *handle = open_handle();
    return hand_over(model_load_memory("(memory)", (Bytes){data, size}, &handle->model, &error), handle, model, &error);
}

typedef struct {
    bf16r_lender *lender;
    void *argument;
} Loan;

static Bytes find_lent(void *argument, const char *name) {
    const Loan *loan = argument;
    Bytes bytes = {0};
    bytes.data = loan->lender(loan->argument, name, &bytes.size);
    return bytes;
}

bf16r_error *bf16r_model_borrow(const char *path, const void *data, size_t size, bf16r_lender *lender, void *argument,
                                bf16r_model **model) {
    Error error;
    bf16r_model *handle = open_handle();
    Lender finder = {.find = find_lent, .argument = &(Loan){.lender = lender, .argument = argument}};
    bool ok = model_load_borrowing(path, (Bytes){data, size}, &finder, &handle->model, &error);
    return hand_over(ok, handle, model, &error);
}

bf16r_model *api_adopt_model(Model *model) {
    bf16r_model *handle = open_handle();
    handle->model = model;
    return handle;
}

bool api_copy_model(const bf16r_model *model, bf16r_model **copy, Error *error) {
    *copy = open_handle();
    (*copy)->source = api_retain(model);
    return model_copy(model->model, &(*copy)->model, error);
}

static bool convert(bf16r_model *handle, const bf16r_policy *policy, const bf16r_options *options, Error *error) {
    options = api_options(options);
    int opset = (int)options_number(options, OPTION_OPSET, 0);
    RewriteOptions settings = {.simulate = options_have(options, OPTION_SIMULATE)};
    if (opset && !model_raise_opset(handle->model, opset, error)) return false;
    if (!policy && settings.simulate) return FAIL_USAGE(error, "--simulate needs a policy to simulate");

    Rewrite *rewrite = &handle->rewrite;
    handle->is_rewritten = policy;
    if (policy && !amp_rewrite(handle->model, &policy->policy, settings, rewrite, error)) return false;
    Strings ignored = options_ignored(options, policy ? JOB_REWRITE : JOB_CONVERT, &rewrite->arena);
    for (int i = 0; i < ignored.count; i++) PUSH(&rewrite->arena, rewrite->warnings, ignored.items[i]);
    return true;
}

bf16r_error *bf16r_convert(const bf16r_model *model, const bf16r_policy *policy, const bf16r_options *options,
                           bf16r_model **converted) {
    Error error;
    bf16r_model *handle;
    bool ok = api_copy_model(model, &handle, &error) && convert(handle, policy, options, &error);
    return hand_over(ok, handle, converted, &error);
}

bf16r_error *bf16r_convert_file(const char *path, const bf16r_policy *policy, const bf16r_options *options,
                                bf16r_model **converted) {
    Error error;
    bf16r_model *handle = open_handle();
    bool ok = model_load(path, &handle->model, &error) && convert(handle, policy, options, &error);
    return hand_over(ok, handle, converted, &error);
}

bf16r_error *bf16r_rewrite(const bf16r_model *model, const bf16r_policy *policy, bf16r_model **rewritten) {
    static const bf16r_policy usual;
    return bf16r_convert(model, policy ? policy : &usual, NULL, rewritten);
}

Strings api_list_names(const char *const *names, Arena *arena) {
    Strings list = {0};
    for (; names && *names; names++) PUSH(arena, list, *names);
    return list;
}

bf16r_error *bf16r_model_part(const bf16r_model *model, const char *const *inputs, const char *const *outputs,
                              bf16r_model **part) {
    Error error;
    Arena scratch = {0};
    Strings from = api_list_names(inputs, &scratch), to = api_list_names(outputs, &scratch);
    const bf16r_model *original = model->is_rewritten && model->source ? model->source : model;
    bf16r_model *handle;
    bool ok =
        api_copy_model(model, &handle, &error) && model_extract(handle->model, original->model, &from, &to, &error);
    arena_free(&scratch);
    return hand_over(ok, handle, part, &error);
}

bf16r_error *bf16r_model_with_scopes(const bf16r_model *model, const bf16r_model *lender, bf16r_model **copy) {
    Error error;
    bf16r_model *handle;
    bool ok = api_copy_model(model, &handle, &error);
    if (ok) model_borrow_scopes(handle->model, lender->model);
    return hand_over(ok, handle, copy, &error);
}

bf16r_error *bf16r_model_save(const bf16r_model *model, const char *path) {
    Error error;
    return api_outcome(model_save(model->model, path, model->is_rewritten, &error), &error);
}

bf16r_error *bf16r_model_save_memory(const bf16r_model *model, void **data, size_t *size) {
    Error error;
    Document document;
    bool ok = model_save_stream(model->model, model->is_rewritten, document_open(&document), &error);
    char *bytes = document_close(&document);
    if (!ok) free(bytes);
    *data = ok ? bytes : NULL;
    *size = ok ? document.size : 0;
    return api_outcome(ok, &error);
}

bf16r_error *bf16r_model_check_path(const bf16r_model *model, const char *path) {
    Error error;
    return api_outcome(model_check_destination(model->model, path, &error), &error);
}

void bf16r_model_free(bf16r_model *model) {
    while (model && atomic_fetch_sub(&model->references, 1) == 1) {
        bf16r_model *source = model->source;
        executable_free(model->executable);
        rewrite_free(&model->rewrite);
        model_free(model->model);
        pthread_mutex_destroy(&model->lock);
        arena_free(&model->arena);
        free(model);
        model = source;
    }
}
