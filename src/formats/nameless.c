/* A model in a file without a name: its weights, then its graph. */
#include "base/file.h"
#include "formats/model_file.h"
#include "formats/onnx.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define WEIGHTS "weights"

static FILE *open_nameless(const char *folder, Arena *arena) {
    int descriptor;
    if (folder) {
        char *path = arena_printf(arena, "%s/bf16rewrite-XXXXXX", folder);
        descriptor = mkostemp(path, O_CLOEXEC);
        if (descriptor >= 0) unlink(path);
    } else {
        descriptor = memfd_create("bf16rewrite", MFD_CLOEXEC);
    }

    FILE *stream = descriptor >= 0 ? fdopen(descriptor, "w+b") : NULL;
    if (descriptor >= 0 && !stream) close(descriptor);
    return stream;
}

static bool cannot_write(const char *folder, Error *error) {
    return FAIL(error, "cannot write to %s: %s", folder ? folder : "memory", strerror(errno));
}

static bool write_and_map(const Model *model, const char *folder, Bytes *file, size_t *graph_at, Arena *arena,
                          Error *error) {
    enum { LARGEST_INLINE = 1023, WRITE_SIZE = 1 << 20 };
    FILE *stream = open_nameless(folder, arena);
    if (!stream) return cannot_write(folder, error);

    /* The page cache takes large writes several times as fast. */
    setvbuf(stream, arena_alloc(arena, WRITE_SIZE), _IOFBF, WRITE_SIZE);
    SideFile side = {.name = WEIGHTS};
    side_file_plan(&side, model, LARGEST_INLINE, arena);
    side_file_write(&side, stream);
    *graph_at = (size_t)ftell(stream);
    bool ok = onnx_write(model, &side, stream, error);
    if (ok && (fflush(stream) || ferror(stream))) ok = cannot_write(folder, error);
    ok = ok && file_map_open(fileno(stream), file, error);
    fclose(stream);
    return ok;
}

bool model_read_through_file(Model *model, const Model *source, const char *folder, Error *error) {
    Arena scratch = {0};
    Bytes file;
    size_t graph_at = 0;
    bool ok = write_and_map(source, folder, &file, &graph_at, &scratch, error);
    arena_free(&scratch);
    if (!ok) return false;

    SourceFile side = {.path = path_beside(&model->arena, model->path, WEIGHTS), .bytes = file};
    PUSH(&model->arena, model->files, side);
    return onnx_read(model, (Bytes){file.data + graph_at, file.size - graph_at}, error);
}
