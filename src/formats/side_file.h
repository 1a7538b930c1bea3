/* Weights in a file beside the model: raw little-endian bytes, at offsets that the model records. */
#pragma once

#include "ir/graph.h"

#include <stdio.h>

typedef struct {
    const Constant *constant;
    uint64_t offset, xxh3;
} Place;

typedef struct {
    const char *name;
    LIST(Place *) places;
    Table by_constant;
} SideFile;

/* Maps the file that a model names, unless the name leads out of the model's folder. */
bool side_file_map(Model *model, const char *name, Bytes *bytes, Error *error);
/* Points a constant at part of a side file. */
bool side_file_view(Bytes file, int64_t offset, int64_t size, Constant *constant, Error *error);
uint64_t side_file_checksum(const Constant *constant);

/* Chooses the constants that go to the side file. */
void side_file_plan(SideFile *side, const Model *model, size_t largest_inline, Arena *arena);
/* Writes them and records offsets and checksums. Write errors show on the stream. */
void side_file_write(SideFile *side, FILE *stream);
/* NULL for a constant that stays in the model. */
const Place *side_file_place(const SideFile *side, const Constant *constant);
