/* Files that are read, and their paths. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

bool file_map(const char *path, Bytes *bytes, Error *error);
bool file_map_open(int descriptor, Bytes *bytes, Error *error);
void file_unmap(Bytes bytes);
/* Lets go of the pages of part of a mapped file. They stay readable, and stop counting as our memory. */
void file_release(const void *data, size_t size);
bool file_same(const char *path, const char *other);

bool path_has_suffix(const char *path, const char *suffix);
const char *path_base(const char *path);
/* `name` in the folder of `path`. */
char *path_beside(Arena *arena, const char *path, const char *name);
