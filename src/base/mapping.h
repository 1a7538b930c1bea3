/* A file that stays mapped for long, and that someone may meanwhile overwrite or truncate. */
#pragma once

#include "base/arena.h"
#include "base/error.h"

typedef struct Mapping Mapping;

/* Where the file is later cut short, its bytes read as zeros, and do not end the process. */
bool mapping_open(const char *path, Mapping **mapping, Bytes *bytes, Error *error);
void mapping_close(Mapping *mapping);
/* Whether all that has been read so far is what the file held when it was opened. */
bool mapping_is_intact(const Mapping *mapping);
