/* Each reader by itself, and loading, rewriting and writing together. */
#include "targets.h"

#include "driver/files.h"
#include "formats/arrays.h"
#include "formats/onnx.h"
#include "formats/xml.h"
#include "passes/amp.h"

#include <stdlib.h>

/* The writers, and the readers on what they write. */
static void write_and_reload(const Model *model, bool xml) {
    char *data = NULL;
    size_t size = 0;
    Error error;
    Model *again = NULL;
    FILE *stream = open_memstream(&data, &size);
    if (xml) xml_write_model(model, &(SideFile){0}, schema_attribute_kind, stream);
    bool written = xml || onnx_write(model, &(SideFile){0}, stream, &error);
    fclose(stream);
    if (written) load_model_from_memory("again", (Bytes){(uint8_t *)data, size}, &again, &error);
    model_free(again);
    free(data);
}

static bool fuzz_model(Bytes input, bool rewrites) {
    enum { LARGEST_WRITTEN = 1 << 16 };
    Error error;
    Model *model;
    Policy policy = {0};
    Rewrite rewrite = {0};
    if (!load_model_from_memory("input", input, &model, &error)) return false;
    policy_add_list(&policy, POLICY_PRESET, input.size % 2 ? "pure" : "default", &error);
    bool ok =
        !rewrites || amp_rewrite(model, &policy, (RewriteOptions){.simulate = input.size % 3 == 0}, &rewrite, &error);
    for (int xml = 0; ok && rewrites && xml < 2 && model_weight_bytes(model) < LARGEST_WRITTEN; xml++)
        write_and_reload(model, xml);
    rewrite_free(&rewrite);
    policy_free(&policy);
    model_free(model);
    return ok;
}

bool fuzz(const char *target, Bytes input) {
    Arena arena = {0};
    Policy policy = {0};
    Error error;
    bool ok = !strcmp(target, "policy") ? policy_read_memory(&policy, "input", input, &error)
              : !strcmp(target, "npy")  ? npy_parse(input, &arena, &(Tensor){0}, &error)
              : !strcmp(target, "npz")  ? npz_read_memory(input, &arena, &(Tensors){0}, &error)
                                        : fuzz_model(input, !strcmp(target, "rewrite"));
    policy_free(&policy);
    arena_free(&arena);
    return ok;
}
