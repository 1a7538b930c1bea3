/* Files may differ in their shapes, as texts of different lengths do. A batch holds examples of one shape. */
#include "train/examples.h"

#include "base/text.h"

#include <inttypes.h>
#include <limits.h>

bool dataset_read(Dataset *data, Samples *samples, Arena *arena, Error *error) {
    if (samples->made_up) return FAIL_USAGE(error, "training needs data, and makes none up");
    samples->completes = false;
    const char *path = samples->source->path;
    *data = (Dataset){.path = path ? path : samples_describe(samples)};
    for (int i = 0; i < samples->count; i++) {
        DataFile file = {.path = samples_name(samples, i)};
        if (!samples_read(samples, i, arena, &file.arrays, error)) return false;
        PUSH(arena, data->files, file);
    }
    return true;
}

/* `rows` is 0 until the file's first column sets it. */
static bool load_column(const DataFile *file, const Value *input, const char *key, int64_t *rows, Arena *arena,
                        Tensor *column, Error *error) {
    const Tensor *given = tensors_find(&file->arrays, key);
    Nearest nearest = {.wanted = key};
    if (!given) {
        for (int i = 0; i < file->arrays.count; i++) nearest_offer(&nearest, file->arrays.items[i].name);
        return FAIL(error, "there is no array \"%s\"%s", key, nearest_hint(&nearest, arena));
    }

    /* The first axis counts examples here, whatever size the model gives it. */
    Declaration declared = input->declared ? *input->declared : (Declaration){.shape = UNKNOWN_SHAPE};
    declared.shape.dims[0] = UNKNOWN;
    if (!input_conform(&(Value){.name = key, .type = input->type, .declared = &declared}, given, arena, column,
                       &(const char *){NULL}, error))
        return false;
    if (!given->shape.rank || !given->shape.dims[0] || (*rows && given->shape.dims[0] != *rows))
        return FAIL(error, "\"%s\" has shape %s; every array needs one row for each example", key,
                    shape_text(&given->shape).text);
    *rows = given->shape.dims[0];
    return true;
}

/* `buckets` finds one by the types and shapes of its examples. */
static bool load_file(Examples *examples, Table *buckets, const DataFile *file, const ExampleFormat *format,
                      Arena *arena, Error *error) {
    enum { MOST_EXAMPLES = INT_MAX / 2 };
    const Values *inputs = format->inputs;
    Tensor *columns = NEW_ARRAY(arena, Tensor, inputs->count);
    int64_t rows = 0;
    Key shapes = {0};
    for (int i = 0; i < inputs->count; i++) {
        if (inputs->items[i]->constant) continue;
        const char *key = i + 1 < inputs->count ? inputs->items[i]->name : format->labels;
        if (!load_column(file, inputs->items[i], key, &rows, arena, &columns[i], error)) return false;
        KEY_ADD(&shapes, arena, columns[i].type);
        key_add_sized(&shapes, arena, columns[i].shape.dims + 1, (size_t)(columns[i].shape.rank - 1) * sizeof(int64_t));
    }
    if (!format->check_labels(format->argument, &columns[inputs->count - 1], error)) return false;

    Bucket **bucket = (Bucket **)table_slot_bytes(buckets, arena, shapes.items, (size_t)shapes.count);
    if (!*bucket) {
        *bucket = NEW(arena, Bucket);
        PUSH(arena, examples->buckets, *bucket);
    }
    if (rows > MOST_EXAMPLES - (*bucket)->count)
        return FAIL_UNSUPPORTED(error, "there are more examples than the limit of %d", MOST_EXAMPLES);
    for (int64_t row = 0; row < rows; row++) PUSH(arena, **bucket, (Example){columns, row});
    return true;
}

/* 0 if the model takes any. */
static int64_t fixed_batch_size(const Values *inputs) {
    for (int i = 0; i < inputs->count; i++) {
        const Declaration *declared = inputs->items[i]->declared;
        if (!inputs->items[i]->constant && declared && declared->shape.rank > 0 && declared->shape.dims[0] > 0)
            return declared->shape.dims[0];
    }
    return 0;
}

bool examples_load(Examples *examples, const Dataset *data, const ExampleFormat *format, Arena *arena, Error *error) {
    Table buckets = {0};
    *examples = (Examples){0};
    for (int i = 0; i < data->files.count; i++)
        if (!load_file(examples, &buckets, &data->files.items[i], format, arena, error))
            return FAIL_IN(error, "%s", data->files.items[i].path);

    int64_t fixed = fixed_batch_size(format->inputs), size = fixed ? fixed : format->batch_size;
    for (int i = 0; i < examples->buckets.count; i++) {
        const Bucket *bucket = examples->buckets.items[i];
        for (int64_t first = 0; first + MAX(fixed, 1) <= bucket->count; first += size) {
            Batch batch = {bucket->items + first, MIN(size, bucket->count - first)};
            PUSH(arena, examples->batches, batch);
            examples->size += batch.count;
        }
    }
    return examples->size ||
           FAIL(error, "%s: the model takes batches of exactly %" PRId64 ", and there are fewer examples", data->path,
                fixed);
}

void examples_shuffle(const Examples *examples, Random *random) {
    for (int b = 0; b < examples->buckets.count; b++) {
        const Bucket *bucket = examples->buckets.items[b];
        for (int64_t i = bucket->count - 1; i > 0; i--) {
            int64_t other = random_below(random, i + 1);
            Example example = bucket->items[other];
            bucket->items[other] = bucket->items[i];
            bucket->items[i] = example;
        }
    }

    /* The batches of one bucket are in a random order already. */
    if (examples->buckets.count == 1) return;
    for (int64_t i = examples->batches.count - 1; i > 0; i--) {
        int64_t other = random_below(random, i + 1);
        Batch batch = examples->batches.items[other];
        examples->batches.items[other] = examples->batches.items[i];
        examples->batches.items[i] = batch;
    }
}

bool batch_gather(Batch batch, Tensor *inputs, int count, Arena *arena, Error *error) {
    for (int i = 0; i < count; i++) {
        const Tensor *first = &batch.items[0].columns[i];
        if (!first->type) continue;
        inputs[i] = *first;
        inputs[i].shape.dims[0] = batch.count;
        if (!tensor_allocate(&inputs[i], arena, error)) return false;
        int64_t length = shape_span(&first->shape, 1, first->shape.rank);
        for (int64_t at = 0; at < batch.count; at++)
            tensor_copy(&inputs[i], at * length, &batch.items[at].columns[i], batch.items[at].row * length, length);
    }
    return true;
}
