/* Mapping, and paths. */
#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <strings.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

bool file_map(const char *path, Bytes *bytes, Error *error) {
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return FAIL(error, "%s: %s", path, strerror(errno));
    bool ok = file_map_open(descriptor, bytes, error);
    close(descriptor);
    return ok || FAIL_IN(error, "%s", path);
}

bool file_map_open(int descriptor, Bytes *bytes, Error *error) {
    struct stat status;
    const char *cause = NULL;
    *bytes = (Bytes){(const uint8_t *)"", 0};
    if (fstat(descriptor, &status) || !S_ISREG(status.st_mode)) {
        cause = "not a regular file";
    } else if (status.st_size) {
        void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
        if (data == MAP_FAILED)
            cause = strerror(errno);
        else
            *bytes = (Bytes){data, (size_t)status.st_size};
    }
    return !cause || FAIL(error, "%s", cause);
}

void file_unmap(Bytes bytes) {
    if (bytes.size) munmap((void *)bytes.data, bytes.size);
}

void file_release(const void *data, size_t size) {
    size_t into_page = (uintptr_t)data % (size_t)sysconf(_SC_PAGESIZE);
    if (size) madvise((char *)data - into_page, size + into_page, MADV_DONTNEED);
}

bool file_same(const char *path, const char *other) {
    struct stat a, b;
    return !stat(path, &a) && !stat(other, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

bool path_has_suffix(const char *path, const char *suffix) {
    return strlen(path) >= strlen(suffix) && !strcasecmp(path + strlen(path) - strlen(suffix), suffix);
}

const char *path_base(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

char *path_beside(Arena *arena, const char *path, const char *name) {
    return arena_printf(arena, "%.*s%s", (int)(path_base(path) - path), path, name);
}
