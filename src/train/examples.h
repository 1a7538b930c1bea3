/* Training data: arrays whose first axis counts the examples, from one file or several, dealt into batches. */
#pragma once

#include "base/random.h"
#include "session/samples.h"

typedef struct {
    const char *path;
    Tensors arrays;
} DataFile;

typedef struct {
    const char *path;
    LIST(DataFile) files;
} Dataset;

/* Reads all samples, each of which holds many examples. */
bool dataset_read(Dataset *data, Samples *samples, Arena *arena, Error *error);

/* `columns` are its file's arrays, by the place of the input that each feeds; TYPE_UNKNOWN at the places of weights. */
typedef struct {
    const Tensor *columns;
    int64_t row;
} Example;

/* Examples of one shape. */
typedef LIST(Example) Bucket;

typedef struct {
    const Example *items;
    int64_t count;
} Batch;

typedef struct {
    LIST(Bucket *) buckets;
    LIST(Batch) batches; /* views of the buckets */
    int64_t size;        /* of all batches together */
} Examples;

/* Checks one file's labels. */
typedef bool LabelCheck(const void *argument, const Tensor *labels, Error *error);

typedef struct {
    const Values *inputs; /* the last takes the labels */
    const char *labels;   /* their key in the files */
    int64_t batch_size;   /* unless an input fixes it; then no batch is short */
    LabelCheck *check_labels;
    const void *argument;
} ExampleFormat;

bool examples_load(Examples *examples, const Dataset *data, const ExampleFormat *format, Arena *arena, Error *error);
void examples_shuffle(const Examples *examples, Random *random);
/* Sets those of `count` inputs that come from the data. */
bool batch_gather(Batch batch, Tensor *inputs, int count, Arena *arena, Error *error);
