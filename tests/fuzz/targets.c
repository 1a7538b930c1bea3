/* Each reader by itself; loading, rewriting and writing together; and executing. */
#include "targets.h"

#include "formats/arrays.h"
#include "formats/onnx.h"
#include "formats/xml.h"
#include "passes/amp.h"
#include "session/load.h"
#include "session/runner.h"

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
    if (written) model_load_memory("again", (Bytes){(uint8_t *)data, size}, &again, &error);
    model_free(again);
    free(data);
}

/* A model may ask for any amount of time, so only those whose sizes are known to be small are run. */
static bool is_quick(const Model *model) {
    enum { MOST_ELEMENTS = 1 << 13, LONGEST_AXIS = 1 << 10 };
    Arena arena = {0};
    Values values = model_values(model, &arena);
    bool quick = true;
    for (int i = 0; i < values.count; i++) {
        const Value *value = values.items[i];
        quick &= shape_is_known(&value->shape) && shape_count(&value->shape) <= MOST_ELEMENTS &&
                 (!value->guessed || value->graph == model->graph) &&
                 !(value->producer && value->producer->op == &op_loop);
        for (int axis = 0; axis < value->shape.rank; axis++) quick &= value->shape.dims[axis] <= LONGEST_AXIS;
    }
    arena_free(&arena);
    return quick;
}

static bool execute(const Model *model, RunOptions options, Error *error) {
    Arena arena = {0};
    Samples samples;
    Runner runner = {0};
    Tensors arrays;
    bool ok = samples_open(&samples, model, NEW(&arena, SampleSource), error) && is_quick(model) &&
              samples_read(&samples, 0, &arena, &arrays, error) && runner_open(&runner, model, &options, error) &&
              runner_feed(&runner, &samples, 0, &arrays, &arena, error);
    runner_close(&runner);
    samples_close(&samples);
    arena_free(&arena);
    return ok;
}

static bool fuzz_model(Bytes input, bool writes, bool runs) {
    enum { LARGEST_WRITTEN = 1 << 16 };
    Error error;
    Model *model;
    Policy policy = {0};
    Rewrite rewrite = {0};
    if (!model_load_memory("input", input, &model, &error)) return false;
    policy_add_list(&policy, OPTION_PRESET, input.size % 2 ? "pure" : "default", &error);
    bool rewrites = writes || (runs && input.size % 4 < 2);
    bool ok =
        !rewrites || amp_rewrite(model, &policy, (RewriteOptions){.simulate = input.size % 3 == 0}, &rewrite, &error);
    for (int xml = 0; ok && writes && xml < 2 && model_weight_bytes(model) < LARGEST_WRITTEN; xml++)
        write_and_reload(model, xml);
    if (ok && runs) ok = execute(model, (RunOptions){.threads = 1, .no_fuse = input.size % 5 == 0}, &error);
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
                                        : fuzz_model(input, !strcmp(target, "rewrite"), !strcmp(target, "run"));
    policy_free(&policy);
    arena_free(&arena);
    return ok;
}
