/* Ties the formats to the passes. */
#include "session/load.h"

#include "formats/model_file.h"
#include "ir/clone.h"
#include "ir/link.h"
#include "ops/schema.h"
#include "passes/passes.h"

static bool finish_loading(bool read, Model **model, Error *error) {
    if (read && model_resolve(*model, error) && model_infer(*model, error)) {
        model_declare_outputs(*model);
        return true;
    }
    model_free(*model);
    *model = NULL;
    return false;
}

bool model_load(const char *path, Model **model, Error *error) {
    *model = model_create(path);
    return finish_loading(model_read_file(*model, schema_attribute_kind, error), model, error);
}

bool model_load_memory(const char *name, Bytes bytes, Model **model, Error *error) {
    return model_load_borrowing(name, bytes, NULL, model, error);
}

bool model_load_borrowing(const char *name, Bytes bytes, const Lender *lender, Model **model, Error *error) {
    *model = model_create(name);
    (*model)->lender = lender;
    Tensor copy;
    bool ok = tensor_clone(&copy, &(Tensor){TYPE_U8, SHAPE((int64_t)bytes.size), (void *)bytes.data}, TYPE_U8,
                           &(*model)->arena, error) &&
              model_read_memory(*model, (Bytes){copy.data, bytes.size}, schema_attribute_kind, error);
    (*model)->lender = NULL;
    return finish_loading(ok, model, error);
}

bool model_detach(const Model *model, const char *folder, Model **copy, Error *error) {
    *copy = model_create(model->path);
    return finish_loading(model_read_through_file(*copy, model, folder, error), copy, error);
}

bool model_copy(const Model *model, Model **copy, Error *error) {
    *copy = model_clone(model);
    return finish_loading(true, copy, error);
}

static bool verify(const Model *model, bool rewritten, Error *error) {
    return model_verify(model, error) && (!rewritten || model_verify_formats(model, error));
}

bool model_save(const Model *model, const char *path, bool rewritten, Error *error) {
    return verify(model, rewritten, error) && model_write_file(model, path, schema_attribute_kind, error);
}

bool model_save_stream(const Model *model, bool rewritten, FILE *stream, Error *error) {
    return verify(model, rewritten, error) && model_write_stream(model, stream, error);
}

bool model_raise_opset(Model *model, int opset, Error *error) {
    int present = graph_opset(model->graph);
    if (opset < MAX(FIRST_RAISED_OPSET, present) || opset > MAX(HIGHEST_RAISED_OPSET, present))
        return FAIL_USAGE(error, "--opset raises to between %d and %d, and never lowers; the model has %d",
                          FIRST_RAISED_OPSET, HIGHEST_RAISED_OPSET, present);
    return model_upgrade(model, opset, error);
}
