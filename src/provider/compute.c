/* Running one part. Each concurrent call takes a context of its own, and they share the packed weights. */
#include "provider/provider.h"
#include <malloc.h>

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct Worker {
    bf16r_context *context;
    size_t warnings; /* that have been logged */
    struct Worker *next;
} Worker;

typedef struct {
    OrtNodeComputeInfo base;
    bf16r_model *part;
    int threads;
    const OrtLogger *logger;
    pthread_mutex_t lock;
    Worker *idle;
} Computation;

static OrtStatus *take_worker(Computation *computation, Worker **worker) {
    pthread_mutex_lock(&computation->lock);
    *worker = computation->idle;
    if (*worker) computation->idle = (*worker)->next;
    pthread_mutex_unlock(&computation->lock);
    if (*worker) return NULL;

    *worker = calloc(1, sizeof **worker);
    if (!*worker) abort();
    OrtStatus *status = status_from(bf16r_context_new(computation->part, computation->threads, &(*worker)->context));
    if (!status) return NULL;
    free(*worker);
    *worker = NULL;
    return status;
}

static void return_worker(Computation *computation, Worker *worker) {
    pthread_mutex_lock(&computation->lock);
    worker->next = computation->idle;
    computation->idle = worker;
    pthread_mutex_unlock(&computation->lock);
}

static OrtStatus *bind_tensor(bf16r_context *context, const char *name, const OrtTensorTypeAndShapeInfo *info,
                              const void *data) {
    enum { MOST_AXES = 32 };
    ONNXTensorElementDataType type;
    size_t rank;
    int64_t dims[MOST_AXES];
    TRY(ort->GetTensorElementType(info, &type));
    TRY(ort->GetDimensionsCount(info, &rank));
    if (rank > MOST_AXES) return status_printf("bf16rewrite: \"%s\" has %zu axes", name, rank);
    TRY(ort->GetDimensions(info, dims, rank));
    return status_from(bf16r_set_input(context, name, (bf16r_type)type, (int)rank, dims, data));
}

static OrtStatus *bind_input(bf16r_context *context, const char *name, const OrtKernelContext *call, size_t index) {
    const OrtValue *value;
    const void *data;
    OrtTensorTypeAndShapeInfo *info;
    TRY(ort->KernelContext_GetInput(call, index, &value));
    TRY(ort->GetTensorData(value, &data));
    TRY(ort->GetTensorTypeAndShape(value, &info));
    OrtStatus *status = bind_tensor(context, name, info, data);
    ort->ReleaseTensorTypeAndShapeInfo(info);
    return status;
}

/* A copy, since ONNX Runtime wants the shape before it gives a buffer. */
static OrtStatus *deliver_output(const bf16r_context *context, const char *name, OrtKernelContext *call, size_t index) {
    int rank;
    const int64_t *dims;
    const void *data;
    TRY(status_from(bf16r_get_output(context, name, NULL, &rank, &dims, &data)));

    OrtValue *value;
    void *buffer;
    size_t size;
    TRY(ort->KernelContext_GetOutput(call, index, dims, (size_t)rank, &value));
    TRY(ort->GetTensorSizeInBytes(value, &size));
    TRY(ort->GetTensorMutableData(value, &buffer));
    if (size) memmove(buffer, data, size);
    return NULL;
}

static OrtStatus *run(const Computation *computation, Worker *worker, OrtKernelContext *call) {
    const bf16r_model *part = computation->part;
    for (size_t i = 0; bf16r_model_input(part, i); i++)
        TRY(bind_input(worker->context, bf16r_model_input(part, i), call, i));
    TRY(status_from(bf16r_run(worker->context)));
    for (size_t i = 0; bf16r_model_output(part, i); i++)
        TRY(deliver_output(worker->context, bf16r_model_output(part, i), call, i));

    while (bf16r_context_warning(worker->context, worker->warnings))
        log_printf(computation->logger, ORT_LOGGING_LEVEL_WARNING, "%s",
                   bf16r_context_warning(worker->context, worker->warnings++));
    return NULL;
}

static OrtStatus *compute(OrtNodeComputeInfo *info, void *state, OrtKernelContext *call) {
    (void)state;
    Computation *computation = (Computation *)info;
    Worker *worker;
    OrtStatus *status = take_worker(computation, &worker);
    if (!worker) return status;
    status = run(computation, worker, call);
    return_worker(computation, worker);
    return status;
}

static OrtStatus *create_state(OrtNodeComputeInfo *info, OrtNodeComputeContext *context, void **state) {
    (void)context;
    /* ONNX Runtime has freed its weights by now, and glibc would keep their pages. */
    malloc_trim(0);
    *state = info;
    return NULL;
}

static void release_state(OrtNodeComputeInfo *info, void *state) {
    (void)info, (void)state;
}

OrtStatus *computation_create(bf16r_model *part, int threads, const OrtLogger *logger, OrtNodeComputeInfo **made) {
    Computation *computation = malloc(sizeof *computation);
    if (!computation) abort();
    *computation = (Computation){
        .base = {.ort_version_supported = ORT_API_VERSION,
                 .CreateState = create_state,
                 .Compute = compute,
                 .ReleaseState = release_state},
        .part = part,
        .threads = threads,
        .logger = logger,
    };
    pthread_mutex_init(&computation->lock, NULL);

    /* What cannot run is to fail the session, and not its first run. */
    Worker *first;
    OrtStatus *status = take_worker(computation, &first);
    if (first)
        return_worker(computation, first);
    else
        computation_free(&computation->base);
    *made = first ? &computation->base : NULL;
    return status;
}

void computation_free(OrtNodeComputeInfo *info) {
    Computation *computation = (Computation *)info;
    if (!computation) return;
    while (computation->idle) {
        Worker *worker = computation->idle;
        computation->idle = worker->next;
        bf16r_context_free(worker->context);
        free(worker);
    }
    bf16r_model_free(computation->part);
    pthread_mutex_destroy(&computation->lock);
    free(computation);
}
