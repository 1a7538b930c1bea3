/* Ties the formats to the passes. */
#include "driver/files.h"

#include "formats/model_file.h"
#include "ir/clone.h"
#include "ir/link.h"
#include "ops/schema.h"
#include "passes/passes.h"

static bool finish_loading(bool read, Model **model, Error *error) {
    if (read && resolve_model(*model, error) && infer_model(*model, error)) {
        declare_outputs(*model);
        return true;
    }
    model_free(*model);
    *model = NULL;
    return false;
}

bool load_model(const char *path, Model **model, Error *error) {
    *model = model_create(path);
    return finish_loading(model_read_file(*model, schema_attribute_kind, error), model, error);
}

bool load_model_from_memory(const char *name, Bytes bytes, Model **model, Error *error) {
    *model = model_create(name);
    Tensor copy;
    bool ok = tensor_clone(&copy, &(Tensor){TYPE_U8, SHAPE((int64_t)bytes.size), (void *)bytes.data}, TYPE_U8,
                           &(*model)->arena, error);
    return finish_loading(ok && model_read_memory(*model, (Bytes){copy.data, bytes.size}, schema_attribute_kind, error),
                          model, error);
}

bool copy_model(const Model *model, Model **copy, Error *error) {
    *copy = model_clone(model);
    return finish_loading(true, copy, error);
}

bool save_model(const Model *model, const char *path, bool rewritten, Error *error) {
    return model_verify(model, error) && (!rewritten || verify_bf16(model, error)) &&
           model_write_file(model, path, schema_attribute_kind, error);
}
