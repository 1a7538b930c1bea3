/* Files that are written so that a failure, or a kill, leaves what was there. */
#pragma once

#include "base/error.h"

#include <stdio.h>

/* A new file that takes the place of `path` once it is whole. */
typedef struct {
    FILE *stream;
    const char *path;
    char temporary[4096];
    bool named; /* it goes by `temporary` already */
} Output;

/* Each of these discards the output if it fails. */
bool output_open(Output *output, const char *path, Error *error);
/* Gets what has been written onto the disk. */
bool output_flush(Output *output, Error *error);
bool output_commit(Output *output, Error *error);

/* Gives the file a further name, if the file system can. */
bool output_link(const Output *output, const char *name);
void output_discard(Output *output);
