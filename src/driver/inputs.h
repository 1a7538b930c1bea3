/* A model's inputs: read from the user's files or made up, and checked against what the model expects. */
#pragma once

#include "ir/graph.h"

typedef struct {
    Strings arrays;   /* NAME=FILE */
    Strings shapes;   /* NAME=1x3x224x224 */
    const char *path; /* a .npz, or a folder of them; may be NULL */
    uint64_t seed;
} InputOptions;

/* Samples are read one at a time. Initialise with samples_open. */
typedef struct {
    const Model *model;
    const InputOptions *options;
    Strings files;
    int count;
    bool made_up;
    const bool *carried; /* NULL, or for each input: a sample need not have it */
    Strings notes;       /* on conversions, each said once */
    Arena arena;
} Samples;

bool samples_open(Samples *samples, const Model *model, const InputOptions *options, Error *error);
void samples_close(Samples *samples);
/* All the arrays of one sample, also those that are no inputs, such as labels. */
bool samples_read(Samples *samples, int index, Arena *arena, Tensors *arrays, Error *error);
/* One tensor for each input of `model`, which has the interface of the samples' own, up to float types. */
bool samples_bind(Samples *samples, int index, const Tensors *arrays, const Model *model, Arena *arena, Tensor **inputs,
                  Error *error);
/* The sample that samples_read gives where the user has given none. */
bool samples_make_up(Samples *samples, Arena *arena, Tensors *arrays, Error *error);
/* Finds the input that "NAME=..." names; a name may itself hold '='. With one input, the name may be left out. */
bool samples_split_assignment(Samples *samples, const char *text, const Value **input, const char **rest, Error *error);
/* Adds to the notes, unless it is there. */
void samples_note(Samples *samples, const char *note);
/* The sample's file, for messages. */
const char *samples_name(const Samples *samples, int index);

/* Checks an array against an input, and converts it where that is harmless; then `note` says so, else it is NULL. */
bool conform_input(const Value *input, const Tensor *given, Arena *arena, Tensor *conformed, const char **note,
                   Error *error);
/* "f32[batch,3,224,224]" */
const char *describe_value(const Value *value, Arena *arena);
