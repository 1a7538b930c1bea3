/* A file has no name while it is written, so that nothing is left of it if the process dies. */
#include "base/output.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#define OPEN_FILES "/proc/self/fd"

static bool cannot_write(Output *output, Error *error) {
    error_set(error, ERROR_INVALID, "cannot write %s: %s", output->path, strerror(errno));
    output_discard(output);
    return false;
}

/* NFS and FAT have no nameless files. */
static int create(Output *output, mode_t mode) {
    Arena arena = {0};
    int descriptor = access(OPEN_FILES, F_OK)
                         ? -1
                         : open(path_beside(&arena, output->path, "."), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    arena_free(&arena);
    if (descriptor >= 0) return descriptor;
    descriptor = open(output->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    output->named = descriptor >= 0;
    return descriptor;
}

bool output_open(Output *output, const char *path, Error *error) {
    *output = (Output){.path = path};
    struct stat status;
    bool exists = !stat(path, &status);
    if (exists && !S_ISREG(status.st_mode)) return FAIL(error, "cannot write %s: not a regular file", path);

    unsigned salt = 0;
    if (getrandom(&salt, sizeof salt, 0) < 0) return cannot_write(output, error);
    snprintf(output->temporary, sizeof output->temporary, "%s.%08x.tmp", path, salt);
    mode_t mode = exists ? status.st_mode & 0777 : 0666;
    int descriptor = create(output, mode);

    /* This only undoes the umask, and some file systems have no modes. */
    if (exists && descriptor >= 0) (void)fchmod(descriptor, mode);
    output->stream = descriptor < 0 ? NULL : fdopen(descriptor, "w");
    return output->stream || cannot_write(output, error);
}

bool output_flush(Output *output, Error *error) {
    return !(fflush(output->stream) || ferror(output->stream) || fsync(fileno(output->stream))) ||
           cannot_write(output, error);
}

bool output_link(const Output *output, const char *name) {
    char own[sizeof OPEN_FILES + 16];
    snprintf(own, sizeof own, OPEN_FILES "/%d", fileno(output->stream));
    return !linkat(AT_FDCWD, output->named ? output->temporary : own, AT_FDCWD, name, AT_SYMLINK_FOLLOW);
}

bool output_commit(Output *output, Error *error) {
    if (!output_flush(output, error)) return false;
    output->named = output->named || output_link(output, output->temporary);
    if (!output->named || rename(output->temporary, output->path)) return cannot_write(output, error);
    output->named = false;
    output_discard(output);
    return true;
}

void output_discard(Output *output) {
    if (output->stream) fclose(output->stream);
    if (output->named) unlink(output->temporary);
    output->stream = NULL;
    output->named = false;
}
