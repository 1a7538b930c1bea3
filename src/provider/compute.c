/* Running one part. Each concurrent call takes a context of its own, and they share the packed weights. */
#include "provider/provider.h"

#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

typedef struct Worker {
    const Computation *computation;
    bf16r_context *context;
    size_t warnings; /* that have been logged */
    struct Worker *next;

    OrtKernelContext *call; /* that it serves */
    OrtStatus *refusal;     /* of memory for an output */
} Worker;

struct Computation {
    OrtNodeComputeInfo base;
    const bf16r_model *part; /* its contexts keep it alive */
    Session *session;
    size_t *inputs, *outputs; /* for each of the part's, its place among the fused node's */
    pthread_mutex_t lock;
    Worker *idle;
    Pool pool;
};

/* For an output of the part that the fused node lacks. */
static const size_t UNWANTED = SIZE_MAX;

static int allocate_output(void *argument, size_t output, bf16r_type type, int rank, const int64_t *dims, void **data) {
    (void)type;
    Worker *worker = argument;
    OrtValue *value;
    size_t place = worker->computation->outputs[output];
    if (place == UNWANTED) return 0;
    worker->refusal = ort->KernelContext_GetOutput(worker->call, place, dims, (size_t)rank, &value);
    if (!worker->refusal) worker->refusal = ort->GetTensorMutableData(value, data);
    return worker->refusal != NULL;
}

static OrtStatus *create_worker(const Computation *computation, Worker **made) {
    bf16r_context *context;
    TRY(status_from(bf16r_context_new(computation->part, computation->session->settings.threads, &context)));
    Worker *worker = *made = calloc(1, sizeof *worker);
    if (!worker) abort();
    *worker = (Worker){.computation = computation, .context = context};
    bf16r_set_allocator(context, allocate_output, worker);
    /* ONNX Runtime has checked the model's inputs in its own way, and declared shapes inside a model are only hints. */
    return status_from(bf16r_context_set_option(context, "any-shape", true));
}

static OrtStatus *take_worker(Computation *computation, Worker **worker) {
    pthread_mutex_lock(&computation->lock);
    *worker = computation->idle;
    if (*worker) computation->idle = (*worker)->next;
    pthread_mutex_unlock(&computation->lock);
    return *worker ? NULL : create_worker(computation, worker);
}

static void return_worker(Computation *computation, Worker *worker) {
    pthread_mutex_lock(&computation->lock);
    worker->next = computation->idle;
    computation->idle = worker;
    pthread_mutex_unlock(&computation->lock);
}

static OrtStatus *bind_input(const Worker *worker, const char *name, size_t place) {
    const OrtValue *value;
    const void *data;
    const int64_t *dims;
    size_t rank;
    ONNXTensorElementDataType type;
    TRY(ort->KernelContext_GetInput(worker->call, place, &value));
    TRY(ort->GetTensorData(value, &data));
    TRY(ort->GetTensorElementTypeAndShapeDataReference(value, &type, &dims, &rank));
    return status_from(bf16r_set_input(worker->context, name, (bf16r_type)type, (int)rank, dims, data));
}

static OrtStatus *run(void *argument, int threads) {
    Worker *worker = argument;
    const Computation *computation = worker->computation;
    const Session *session = computation->session;
    for (size_t i = 0; bf16r_model_input(computation->part, i); i++)
        TRY(bind_input(worker, bf16r_model_input(computation->part, i), computation->inputs[i]));

    bool must_rest = session->settings.forbids_spinning || (session->host.has_work && threads > 1);
    TRY(status_from(bf16r_context_set_option(worker->context, "no-spin", must_rest)));
    bf16r_context_set_cores(worker->context, threads);
    worker->refusal = NULL;
    bf16r_error *error = bf16r_run(worker->context);
    if (worker->refusal) {
        bf16r_error_free(error);
        return worker->refusal;
    }

    while (bf16r_context_warning(worker->context, worker->warnings))
        log_printf(session->logger, ORT_LOGGING_LEVEL_WARNING, "%s",
                   bf16r_context_warning(worker->context, worker->warnings++));
    return status_from(error);
}

static OrtStatus *compute(OrtNodeComputeInfo *info, void *state, OrtKernelContext *call) {
    (void)state;
    Computation *computation = (Computation *)info;
    Session *session = computation->session;
    ort = session->runtime.api;
    Worker *worker;
    OrtStatus *status = take_worker(computation, &worker);
    if (!worker) return status;

    worker->call = call;
    if (!status)
        status =
            session->settings.threads == 1 ? run(worker, 1) : host_threads_yield(&session->host, call, run, worker);
    return_worker(computation, worker);
    return status;
}

static OrtStatus *create_state(OrtNodeComputeInfo *info, OrtNodeComputeContext *context, void **state) {
    (void)context;
    /* ONNX Runtime has freed its weights by now, and glibc would keep their pages. */
    Session *session = ((Computation *)info)->session;
    if (!session->has_trimmed) malloc_trim(0);
    session->has_trimmed = true;
    *state = info;
    return NULL;
}

static void release_state(OrtNodeComputeInfo *info, void *state) {
    (void)info, (void)state;
}

OrtStatus *computation_create(const bf16r_model *part, Session *session, Computation **made) {
    Computation *computation = *made = malloc(sizeof *computation);
    if (!computation) abort();
    *computation = (Computation){
        .base = {.ort_version_supported = ORT_API_VERSION,
                 .CreateState = create_state,
                 .Compute = compute,
                 .ReleaseState = release_state},
        .part = part,
        .session = session,
    };
    pthread_mutex_init(&computation->lock, NULL);
    /* What cannot run is to show now, while ONNX Runtime can still have it. */
    return create_worker(computation, &computation->idle);
}

bool computation_makes(const Computation *computation, const char *output) {
    for (size_t i = 0; bf16r_model_output(computation->part, i); i++)
        if (!strcmp(bf16r_model_output(computation->part, i), output)) return true;
    return false;
}

/* Where each of the part's names stands among the node's, or UNWANTED. `missing` counts the part's inputs, or the
 * node's outputs, that the other lacks. */
static OrtStatus *find_places(Computation *computation, const OrtNode *fused, NodeSide side, size_t **places,
                              size_t *missing) {
    const char *(*name_at)(const bf16r_model *, size_t) = side == NODE_INPUTS ? bf16r_model_input : bf16r_model_output;
    ValueList values;
    const char **names;
    TRY(list_node_values(fused, side, &computation->pool, &values));
    TRY(list_names(values, &computation->pool, &names));

    size_t count = 0, found = 0;
    while (name_at(computation->part, count)) count++;
    *places = POOL_ARRAY(&computation->pool, size_t, count);
    for (size_t i = 0; i < count; i++) {
        size_t place = 0;
        while (names[place] && strcmp(names[place], name_at(computation->part, i)) != 0) place++;
        (*places)[i] = names[place] ? place : UNWANTED;
        found += names[place] != NULL;
    }
    *missing += (side == NODE_INPUTS ? count : values.count) - found;
    return NULL;
}

OrtStatus *computation_connect(Computation *computation, const OrtNode *fused, OrtNodeComputeInfo **info) {
    size_t missing = 0;
    *info = &computation->base;
    TRY(find_places(computation, fused, NODE_INPUTS, &computation->inputs, &missing));
    TRY(find_places(computation, fused, NODE_OUTPUTS, &computation->outputs, &missing));
    return missing ? status_printf("bf16rewrite: ONNX Runtime has given a part another border than we asked for")
                   : NULL;
}

void computation_free(Computation *computation) {
    if (!computation) return;
    while (computation->idle) {
        Worker *worker = computation->idle;
        computation->idle = worker->next;
        bf16r_context_free(worker->context);
        free(worker);
    }
    pthread_mutex_destroy(&computation->lock);
    pool_free(&computation->pool);
    free(computation);
}
