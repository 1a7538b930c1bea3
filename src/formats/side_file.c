/* Finding, checking and writing side files. */
#include "formats/side_file.h"

#include "base/file.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

static bool lies_beside(const char *resolved, const char *neighbour, Arena *arena) {
    char folder[PATH_MAX];
    if (!realpath(path_beside(arena, neighbour, "."), folder)) return false;
    size_t length = strlen(folder);
    return !strncmp(resolved, folder, length) && (resolved[length] == '/' || length == 1);
}

bool side_file_map(Model *model, const char *name, Bytes *bytes, Error *error) {
    if (!model->files.count && !model->lender)
        return FAIL(error, "weights are in \"%s\"; load such a model from its path", name);
    Arena *arena = &model->arena;
    const char *path = path_beside(arena, model->path, name);
    for (int i = 0; i < model->files.count; i++) {
        *bytes = model->files.items[i].bytes;
        if (!strcmp(model->files.items[i].path, path)) return true;
    }

    if (*name == '/' || strstr(arena_printf(arena, "/%s/", name), "/../"))
        return FAIL(error, "side file \"%s\" lies outside the model's folder", name);
    char resolved[PATH_MAX], real_model[PATH_MAX];
    if (!realpath(path, resolved)) return FAIL(error, "side file %s: %s", path, strerror(errno));

    /* In a Hugging Face cache, the model and its side file are both links into one folder of blobs. */
    if (!lies_beside(resolved, model->path, arena) &&
        !(realpath(model->path, real_model) && lies_beside(resolved, real_model, arena)))
        return FAIL(error, "side file \"%s\" is a link that leads outside the model's folder", name);
    return model_map_file(model, path, bytes, error);
}

bool side_file_view(Bytes file, int64_t offset, int64_t size, Constant *constant, Error *error) {
    if (offset < 0 || size < 0 || (size_t)offset > file.size || (size_t)size > file.size - (size_t)offset)
        return FAIL(error,
                    "%" PRId64 " bytes at offset %" PRId64
                    " lie outside the side file, which has %zu; it may be truncated",
                    size, offset, file.size);
    constant->bytes = (Bytes){file.data + offset, (size_t)size};
    constant->mapped = true;
    return true;
}

typedef struct {
    XXH3_state_t hash;
    FILE *stream; /* may be NULL */
} Digest;

static void digest_piece(void *context, Bytes piece) {
    Digest *digest = context;
    XXH3_64bits_update(&digest->hash, piece.data, piece.size);
    if (digest->stream) fwrite(piece.data, 1, piece.size, digest->stream);
}

static uint64_t digest_constant(const Constant *constant, FILE *stream) {
    Digest digest = {.stream = stream};
    XXH3_64bits_reset(&digest.hash);
    constant_stream(constant, digest_piece, &digest);
    return XXH3_64bits_digest(&digest.hash);
}

uint64_t side_file_checksum(const Constant *constant) {
    return digest_constant(constant, NULL);
}

static void offer(SideFile *side, const Constant *constant, size_t largest_inline, Arena *arena) {
    if (!constant || constant_size(constant) <= largest_inline || side_file_place(side, constant)) return;
    Place *place = NEW(arena, Place);
    place->constant = constant;
    PUSH(arena, side->places, place);
    *table_slot_bytes(&side->by_constant, arena, &place->constant, sizeof(Constant *)) = place;
}

void side_file_plan(SideFile *side, const Model *model, size_t largest_inline, Arena *arena) {
    Values values = model_values(model, arena);
    for (int i = 0; i < values.count; i++)
        if (!values.items[i]->producer) offer(side, values.items[i]->constant, largest_inline, arena);
    Nodes nodes = model_nodes(model, arena);
    for (int i = 0; i < nodes.count; i++)
        for (int j = 0; j < nodes.items[i]->attributes.count; j++)
            offer(side, nodes.items[i]->attributes.items[j].tensor, largest_inline, arena);
}

void side_file_write(SideFile *side, FILE *stream) {
    enum { CACHE_LINE = 64, PAGE = 4096 };
    uint64_t end = 0;
    for (int i = 0; i < side->places.count && !ferror(stream); i++) {
        Place *place = side->places.items[i];
        size_t size = constant_size(place->constant);
        /* From 16 pages on, the padding to a page is negligible. */
        uint64_t alignment = size >= (size_t)16 * PAGE ? PAGE : CACHE_LINE;
        for (; end % alignment; end++) putc(0, stream);
        place->offset = end;
        place->xxh3 = digest_constant(place->constant, stream);
        end += size;
    }
}

const Place *side_file_place(const SideFile *side, const Constant *constant) {
    return table_get_bytes(&side->by_constant, &constant, sizeof(Constant *));
}
