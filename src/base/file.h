/* Files: mapped for reading, and written so that a failure leaves what was there. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

#include <stdio.h>

bool file_map(const char *path, Bytes *bytes, Error *error);
void file_unmap(Bytes bytes);
/* Lets go of the pages of part of a mapped file. They stay readable, and stop counting as our memory. */
void file_release(const void *data, size_t size);
bool file_same(const char *path, const char *other);

bool path_has_suffix(const char *path, const char *suffix);
const char *path_base(const char *path);
/* `name` in the folder of `path`. */
char *path_beside(Arena *arena, const char *path, const char *name);

/* A temporary file that takes the place of `path` once it is whole. */
typedef struct {
    FILE *stream;
    const char *path;
    char temporary[4096];
} Output;

bool output_open(Output *output, const char *path, Error *error);
/* Gets the temporary file onto the disk. On failure it is removed. */
bool output_close(Output *output, Error *error);
/* Closes, if that is still to do, and renames. */
bool output_commit(Output *output, Error *error);
void output_discard(Output *output);
