/* Samples: an array for each of a model's inputs, from files, from the caller, or made up. */
#pragma once

#include "session/inputs.h"

/* Appends one sample's arrays. */
typedef bool SampleReader(void *argument, int index, Arena *arena, Tensors *arrays, Error *error);

/* A zeroed source makes one sample up. */
typedef struct {
    Strings arrays;     /* NAME=FILE, for every sample */
    Strings shapes;     /* NAME=1x3x224x224, of made-up inputs */
    const char *path;   /* NULL, a .npz, or a folder of them */
    SampleReader *read; /* NULL, or what gives `count` samples */
    void *argument;
    int count;
    uint64_t seed;
    bool has_seed;
} SampleSource;

/* Samples are read one at a time. A zeroed Samples may be closed. */
typedef struct {
    const Model *model;
    const SampleSource *source;
    Strings files;
    int count;
    bool made_up;        /* none of their arrays is given */
    bool completes;      /* inputs that --input leaves out are made up */
    Strings invented;    /* the names of the inputs that have been made up */
    const bool *carried; /* NULL, or for each input: a sample need not have it */
    Strings notes;       /* on conversions, each said once */
    Arena arena;
} Samples;

bool samples_open(Samples *samples, const Model *model, const SampleSource *source, Error *error);
void samples_close(Samples *samples);
/* Fails if the model needs inputs, and the user has neither given any nor asked for made-up ones. */
bool samples_require_given(Samples *samples, Error *error);
bool samples_require_one(const Samples *samples, Error *error);

/* All the arrays of one sample, also those that are no inputs, such as labels. */
bool samples_read(Samples *samples, int index, Arena *arena, Tensors *arrays, Error *error);
/* One tensor for each input of `model`, which has the interface of the samples' own, up to float types. */
bool samples_bind(Samples *samples, int index, const Tensors *arrays, const Model *model, Arena *arena, Tensor **inputs,
                  Error *error);

/* Adds to the error of a run that made-up inputs may be at fault, if there are any. It is false. */
bool samples_blame(Samples *samples, Error *error);
/* Adds to the notes, unless it is there. */
void samples_note(Samples *samples, const char *note);
/* For messages: where one sample comes from, and where all do. */
const char *samples_name(Samples *samples, int index);
const char *samples_describe(Samples *samples);
