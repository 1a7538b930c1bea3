/* NumPy's .npz format: a zip archive of .npy files, each named after its tensor. */
#include "base/file.h"
#include "base/output.h"
#include "base/text.h"
#include "formats/arrays.h"
#include "formats/xml_escape.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <zip.h>

/* Replaces each path component that is exactly `from`. A name must not lead out of a folder when it is unzipped. */
static char *replace_component(Arena *arena, const char *name, const char *from, const char *to) {
    char *result = arena_alloc(arena, 3 * strlen(name) + 1), *end = result;
    while (*name) {
        size_t length = strcspn(name, "/\\");
        end = length == strlen(from) && !strncmp(name, from, length) ? stpcpy(end, to) : mempcpy(end, name, length);
        name += length;
        if (*name) *end++ = *name++;
    }
    return result;
}

static bool read_entry(zip_t *archive, const zip_stat_t *entry, Arena *arena, Tensor *tensor, Error *error) {
    Tensor contents = {TYPE_U8, SHAPE((int64_t)entry->size + 1), NULL};
    if (!tensor_allocate(&contents, arena, error)) return false;
    zip_file_t *file = zip_fopen_index(archive, entry->index, 0);
    if (!file) return FAIL(error, "%s", zip_strerror(archive));

    /* Asking for a byte too many reaches the end, where the checksum is tested. */
    zip_int64_t size = zip_fread(file, contents.data, entry->size + 1);
    bool whole = size == (zip_int64_t)entry->size && zip_fread(file, &(char){0}, 1) == 0;
    if (!whole)
        error_set(error, ERROR_INVALID, "corrupt: %s",
                  zip_error_code_zip(zip_file_get_error(file)) ? zip_file_strerror(file)
                                                               : "its size is not the one recorded");
    zip_fclose(file);
    return whole && npy_parse((Bytes){contents.data, entry->size}, arena, tensor, error);
}

static bool read_entries(zip_t *archive, Arena *arena, Tensors *tensors, Error *error) {
    uint64_t unpacked = 0;
    zip_stat_t entry;
    for (zip_uint64_t i = 0; !zip_stat_index(archive, i, ZIP_FL_ENC_RAW, &entry); i++)
        if (entry.size > MAX_UNPACKED_BYTES || (unpacked += entry.size) > MAX_UNPACKED_BYTES)
            return FAIL_UNSUPPORTED(error,
                                    "unpacks to more than the limit of %d GiB; split it into a folder of samples",
                                    (int)(MAX_UNPACKED_BYTES >> 30));

    for (zip_uint64_t i = 0; !zip_stat_index(archive, i, ZIP_FL_ENC_RAW, &entry); i++) {
        if (!path_has_suffix(entry.name, ".npy") || !strncmp(entry.name, "__MACOSX/", 9)) continue;
        NamedTensor array = {
            .name = replace_component(arena, arena_strndup(arena, entry.name, strlen(entry.name) - 4), "%2E%2E", "..")};
        if (!read_entry(archive, &entry, arena, &array.tensor, error) && array.tensor.type != TYPE_OPAQUE)
            return FAIL_IN(error, "array \"%s\"", array.name);
        PUSH(arena, *tensors, array);
    }
    return true;
}

bool npz_read_memory(Bytes bytes, Arena *arena, Tensors *tensors, Error *error) {
    zip_error_t cause;
    zip_error_init(&cause);
    zip_source_t *source = zip_source_buffer_create(bytes.data, bytes.size, 0, &cause);
    zip_t *archive = source && bytes.size ? zip_open_from_source(source, ZIP_RDONLY, &cause) : NULL;
    bool ok = archive ? read_entries(archive, arena, tensors, error)
                      : FAIL(error, "not a .npz archive, or a truncated one (%s)",
                             bytes.size ? zip_error_strerror(&cause) : "it is empty");
    if (archive)
        zip_discard(archive);
    else
        zip_source_free(source);
    zip_error_fini(&cause);
    return ok;
}

bool npz_read_file(const char *path, Arena *arena, Tensors *tensors, Error *error) {
    if (path_has_suffix(path, ".npy"))
        return FAIL_USAGE(error, "%s holds one array without a name; pass it with --input NAME=%s", path, path);
    Bytes bytes;
    if (!file_map(path, &bytes, error)) return false;
    bool ok = npz_read_memory(bytes, arena, tensors, error);
    file_unmap(bytes);
    return ok || FAIL_IN(error, "%s", path);
}

static int is_archive(const struct dirent *entry) {
    return entry->d_name[0] != '.' && path_has_suffix(entry->d_name, ".npz");
}

bool npz_list(const char *path, Arena *arena, Strings *files, Error *error) {
    struct dirent **entries;
    int count = scandir(path, &entries, is_archive, versionsort);
    if (count < 0) {
        PUSH(arena, *files, path);
        return true;
    }

    for (int i = 0; i < count; i++) {
        PUSH(arena, *files, arena_printf(arena, "%s/%s", path, entries[i]->d_name));
        free(entries[i]);
    }
    free((void *)entries);
    return count || FAIL(error, "%s: the folder holds no .npz file", path);
}

/* libzip marks a name as UTF-8 only if it is, and has no controls; readers take any other for code page 437. */
static const char *entry_name(const char *name, Arena *arena) {
    bool ascii = true;
    for (const char *at = name; *at; at++) ascii &= (unsigned char)*at < 0x80;
    if (!ascii && text_printable(arena, name) != name) name = xml_escape_text(arena, name, "");
    return arena_printf(arena, "%s.npy", replace_component(arena, name, "..", "%2E%2E"));
}

static bool add_array(zip_t *archive, const char *name, const Tensor *tensor, Arena *arena, Error *error) {
    enum { FIXED_TIME = 631152000 + 43200 }; /* noon on 1 January 1990: the same arrays give the same bytes */
    Bytes bytes;
    if (!npy_format(tensor, arena, &bytes, error)) return false;
    const char *entry = entry_name(name, arena);
    zip_source_t *source = zip_source_buffer(archive, bytes.data, bytes.size, 0);
    zip_int64_t index = source ? zip_file_add(archive, entry, source, ZIP_FL_OVERWRITE | ZIP_FL_ENC_GUESS) : -1;
    if (index < 0) zip_source_free(source);
    return (index >= 0 && !zip_set_file_compression(archive, (zip_uint64_t)index, ZIP_CM_STORE, 0) &&
            !zip_file_set_mtime(archive, (zip_uint64_t)index, FIXED_TIME, 0)) ||
           FAIL(error, "%s", zip_strerror(archive));
}

/* In memory, since libzip's own temporary file would outlive a kill. */
static bool build_archive(zip_source_t *memory, const Tensors *tensors, Error *error) {
    Arena arena = {0};
    zip_t *archive = zip_open_from_source(memory, ZIP_TRUNCATE, NULL);
    if (!archive) return FAIL(error, "cannot create an archive");

    zip_source_keep(memory);
    bool ok = tensors->count || FAIL(error, "there are no arrays to save");
    for (int i = 0; ok && i < tensors->count; i++)
        ok = add_array(archive, tensors->items[i].name, &tensors->items[i].tensor, &arena, error);
    ok = ok && (!zip_close(archive) || FAIL(error, "%s", zip_strerror(archive)));
    if (!ok) zip_discard(archive);
    arena_free(&arena);
    return ok && (!zip_source_open(memory) || FAIL(error, "%s", zip_error_strerror(zip_source_error(memory))));
}

static bool write_archive(zip_source_t *archive, const char *path, Error *error) {
    Output output;
    if (!output_open(&output, path, error)) return false;
    for (;;) {
        char piece[1 << 16];
        zip_int64_t size = zip_source_read(archive, piece, sizeof piece);
        if (size <= 0) return output_commit(&output, error);
        fwrite(piece, 1, (size_t)size, output.stream);
    }
}

bool npz_write_file(const char *path, const Tensors *tensors, Error *error) {
    zip_source_t *memory = zip_source_buffer_create(NULL, 0, 0, NULL);
    bool ok = build_archive(memory, tensors, error) ? write_archive(memory, path, error)
                                                    : FAIL_IN(error, "cannot write %s", path);
    zip_source_free(memory);
    return ok;
}
