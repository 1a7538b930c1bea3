/* Choosing a format, and replacing a model and its side file as one. */
#include "formats/model_file.h"

#include "base/file.h"
#include "base/output.h"
#include "formats/onnx.h"
#include "formats/xml.h"
#include "ir/link.h"

#include <inttypes.h>
#include <unistd.h>

#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

static bool has_at(Bytes bytes, size_t offset, const char *magic) {
    return bytes.size >= offset + strlen(magic) && !memcmp(bytes.data + offset, magic, strlen(magic));
}

static bool refuse_foreign(Bytes bytes, Error *error) {
    static const struct {
        size_t offset;
        const char *magic, *advice;
    } foreign[] = {
        {0, "version https://git-lfs", "a Git LFS pointer, not the model; fetch it with `git lfs pull`"},
        {0, "PK\x03\x04", "a zip archive, such as a PyTorch checkpoint; export the model with torch.onnx.export"},
        {0, "\x80\x02", "a Python pickle, such as a PyTorch checkpoint; export the model with torch.onnx.export"},
        {0, "\x80\x04", "a Python pickle, such as a PyTorch checkpoint; export the model with torch.onnx.export"},
        {0, "\x93NUMPY", "a NumPy array, not a model; pass it with --input"},
        {0, "\x1f\x8b", "compressed with gzip; unpack it first"},
        {0, "\x89HDF", "an HDF5 file, such as a Keras model; export it to ONNX first"},
        {0, "GGUF", "a GGUF file; export the original model to ONNX"},
        {4, "TFL3", "a TensorFlow Lite model; convert it to ONNX first"},
    };
    if (!bytes.size) return FAIL(error, "the file is empty");

    for (int i = 0; i < COUNT_OF(foreign); i++)
        if (has_at(bytes, foreign[i].offset, foreign[i].magic)) return FAIL(error, "this is %s", foreign[i].advice);
    if (has_at(bytes, 8, "{\"") && !bytes.data[7])
        return FAIL(error, "this is a safetensors file, which holds weights but no graph; export the model to ONNX");
    return true;
}

static bool read_bytes(Model *model, Bytes bytes, AttributeTyper *typer, Error *error) {
    if (!refuse_foreign(bytes, error)) return FAIL_IN(error, "%s", model->path);
    /* An ONNX file opens with a field's tag. XML opens with a bracket, white space, or the first byte of a mark. */
    bool xml = strchr(path_has_suffix(model->path, ".onnx") ? "<" : "< \t\r\n\xEF\xFE\xFF", bytes.data[0]);
    return (xml ? xml_read_model(model, bytes, typer, error) : onnx_read(model, bytes, error)) &&
           model_sort(model, error);
}

bool model_read_file(Model *model, AttributeTyper *typer, Error *error) {
    Bytes bytes;
    return model_map_file(model, model->path, &bytes, error) && read_bytes(model, bytes, typer, error);
}

bool model_read_memory(Model *model, Bytes bytes, AttributeTyper *typer, Error *error) {
    model->image = bytes;
    return read_bytes(model, bytes, typer, error);
}

const char *model_digest(const Model *model, Arena *arena) {
    XXH3_state_t state;
    XXH3_128bits_reset(&state);
    XXH3_128bits_update(&state, model->image.data, model->image.size);
    for (int i = 0; i < model->files.count; i++)
        XXH3_128bits_update(&state, model->files.items[i].bytes.data, model->files.items[i].bytes.size);
    XXH128_hash_t hash = XXH3_128bits_digest(&state);
    return arena_printf(arena, "%016" PRIx64 "%016" PRIx64, hash.high64, hash.low64);
}

static bool refuse_source(const Model *model, const char *path, Error *error) {
    for (int i = 0; i < model->files.count; i++)
        if (file_same(model->files.items[i].path, path))
            return FAIL_USAGE(error, "%s is part of the source model, which is never overwritten; choose another name",
                              path);
    return true;
}

bool model_check_destination(const Model *model, const char *path, Error *error) {
    if (!path_has_suffix(path, ".onnx") && !path_has_suffix(path, ".xml"))
        return FAIL_USAGE(error, "%s: a model's name must end in .onnx or .xml", path);
    return refuse_source(model, path, error);
}

typedef struct {
    const Model *model;
    const char *path;
    AttributeTyper *typer;
    bool xml;
    SideFile side;
    Arena arena;
} Saver;

/* Writes the model to a new file, naming `side_path` as the place of its weights. */
static bool prepare_model(Saver *saver, const char *side_path, Output *output, Error *error) {
    if (!output_open(output, saver->path, error)) return false;
    saver->side.name = path_base(side_path);
    if (saver->xml) xml_write_model(saver->model, &saver->side, saver->typer, output->stream);
    if ((saver->xml || onnx_write(saver->model, &saver->side, output->stream, error)) &&
        model_check_files(saver->model, error))
        return output_flush(output, error);
    output_discard(output);
    return FAIL_IN(error, "cannot write %s", saver->path);
}

/* Two renames are not one, so an old model could be left with new weights. Between them, therefore, the model's name
 * belongs to a new model that reads a second link to the new weights. */
static bool bridge(Saver *saver, const Output *weights, const char *link_path, Error *error) {
    Output interim;
    if (access(saver->path, F_OK) || !output_link(weights, link_path)) return true;
    if (prepare_model(saver, link_path, &interim, error) && output_commit(&interim, error)) return true;
    unlink(link_path);
    return false;
}

static bool save_with_side_file(Saver *saver, const char *side_path, Error *error) {
    Output weights, model;
    if (!refuse_source(saver->model, side_path, error) || !output_open(&weights, side_path, error)) return false;
    side_file_write(&saver->side, weights.stream);
    const char *link_path = arena_printf(&saver->arena, "%s.new", weights.temporary);
    if (!output_flush(&weights, error)) return false;

    if (!prepare_model(saver, side_path, &model, error)) {
        output_discard(&weights);
        return false;
    }

    if (!bridge(saver, &weights, link_path, error) || !output_commit(&weights, error) ||
        !output_commit(&model, error)) {
        output_discard(&weights);
        output_discard(&model);
        return false;
    }
    unlink(link_path);
    return true;
}

bool model_write_file(const Model *model, const char *path, AttributeTyper *typer, Error *error) {
    enum { LARGEST_INLINE_XML = 256, LARGEST_INLINE_ONNX = 1023 };
    if (!model_check_destination(model, path, error)) return false;
    Saver saver = {.model = model, .path = path, .typer = typer, .xml = path_has_suffix(path, ".xml")};
    if (saver.xml || model->external_weights || !onnx_fits_one_file(model))
        side_file_plan(&saver.side, model, saver.xml ? LARGEST_INLINE_XML : LARGEST_INLINE_ONNX, &saver.arena);
    const char *side_path = saver.xml ? arena_printf(&saver.arena, "%.*s.bin", (int)strlen(path) - 4, path)
                                      : arena_printf(&saver.arena, "%s.data", path);
    Output output;
    bool ok = saver.side.places.count ? save_with_side_file(&saver, side_path, error)
                                      : prepare_model(&saver, "", &output, error) && output_commit(&output, error);
    arena_free(&saver.arena);
    return ok;
}

bool model_write_stream(const Model *model, FILE *stream, Error *error) {
    if (!onnx_fits_one_file(model))
        return FAIL_UNSUPPORTED(error, "%s is past ONNX's limit of 2 GB in one piece; save it to a file", model->path);
    return onnx_write(model, &(SideFile){0}, stream, error) && model_check_files(model, error);
}
