/* The library as an execution provider of ONNX Runtime. docs/provider.md says what it does, and architecture.md how. */
#pragma once

#include "bf16rewrite.h"

#include <onnxruntime_c_api.h>
#include <stdatomic.h>
#include <stdbool.h>

#define PROVIDER_NAME "Bf16RewriteExecutionProvider"

/* That of the ONNX Runtime which is calling. A process may hold two, as with onnxruntime-genai beside the Python
 * package, so each entry point sets it. */
extern _Thread_local const OrtApi *ort;

typedef struct {
    const OrtApi *api;
    const char *version;
} Runtime;

/* Passes a failure on to the caller. */
#define TRY(call)                                                                                                      \
    do {                                                                                                               \
        OrtStatus *failure = (call);                                                                                   \
        if (failure) return failure;                                                                                   \
    } while (0)

/* ---- support.c ---- */

OrtStatus *status_printf(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Frees the error. NULL gives NULL. */
OrtStatus *status_from(bf16r_error *error);
void log_printf(const OrtLogger *logger, OrtLoggingLevel level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Memory that is freed all at once. A zeroed Pool is empty. */
typedef struct {
    struct Block *last;
} Pool;

/* Zeroed. */
void *pool_allocate(Pool *pool, size_t count, size_t size) __attribute__((returns_nonnull));
char *pool_printf(Pool *pool, const char *format, ...) __attribute__((format(printf, 2, 3)));
void pool_free(Pool *pool);
#define POOL_ARRAY(pool, type, count) ((type *)pool_allocate(pool, count, sizeof(type)))

/* ---- lists.c ---- */

/* An entry is NULL where an optional operand is left out. */
typedef struct {
    const OrtValueInfo **items;
    size_t count;
} ValueList;

typedef enum { NODE_INPUTS, NODE_OUTPUTS, NODE_CAPTURES, NODE_SIDES } NodeSide;

OrtStatus *list_node_values(const OrtNode *node, NodeSide side, Pool *pool, ValueList *list);
/* "" for a value that is left out. NULL follows the last. */
OrtStatus *list_names(ValueList values, Pool *pool, const char ***names);
/* The name of the first result that is not left out; "" if there is none. */
OrtStatus *first_result_of(const OrtNode *node, Pool *pool, const char **name);
OrtStatus *list_nodes(const OrtGraph *graph, Pool *pool, const OrtNode ***nodes, size_t *count);
OrtStatus *list_bodies(const OrtNode *node, Pool *pool, const OrtGraph ***bodies, size_t *count);
OrtStatus *list_outputs(const OrtGraph *graph, Pool *pool, ValueList *list);
/* What a graph reads and does not make, each once: inputs, initializers, and values of the graphs around it. */
OrtStatus *list_sources(const OrtGraph *graph, Pool *pool, ValueList *list);
/* ONNX's number for the type of a tensor's elements, or 0 if the value is no tensor. */
OrtStatus *element_type_of(const OrtValueInfo *value, ONNXTensorElementDataType *type);

/* ---- settings.c ---- */

typedef struct {
    bf16r_policy *policy;
    bool has_policy; /* the user gave some of it */
    bool rewrites, takes_all, explains;
    int threads;
    const char *original; /* NULL, or the file that the session's bytes came from */
    const char *report;   /* NULL, or the file for the account */

    /* What the session's own entries ask. */
    const char *unmet_entry; /* NULL, or the key of one that we could not honour */
    bool forbids_compiling;  /* that entry would fail the session if we took a node */
    bool forbids_spinning;
    OrtSessionOptions *session; /* a copy */
    Pool pool;
} Settings;

/* The settings are to be freed either way. */
OrtStatus *settings_read(const OrtSessionOptions *options, Settings *settings);
void settings_free(Settings *settings);
/* Whether the user has given a tensor to stand for this initializer. */
OrtStatus *settings_replace(const Settings *settings, const char *initializer, bool *is_replaced);

/* ---- import.c ---- */

typedef struct {
    bf16r_model *model;   /* its nodes are in the graph's order, and its weights in ONNX Runtime's memory */
    const char *replaced; /* NULL, or a weight that has become an input, since the user has given another tensor */
} Import;

/* Of the main graph or of a body. `file` is NULL, or the one that the session was made from. */
OrtStatus *import_graph(const OrtGraph *graph, const char *file, const Settings *settings, Import *import);

/* ---- account.c ---- */

/* What has been taken of a session, and what has been left and why. A zeroed Account is empty. */
typedef struct {
    size_t taken, parts;
    double work, taken_work, bf16_work; /* multiply-adds */
    struct json_t *left;                /* NULL, or an array */
} Account;

OrtStatus *account_leave(Account *account, const OrtNode *node, const char *reason, double work);
/* Empties `more`. */
void account_merge(Account *account, Account *more);
void account_free(Account *account);
/* One line on what weighs most among the nodes that are left; NULL if none is. */
const char *account_warning(const Account *account, Pool *pool);
/* NULL follows the last. */
const char **account_lines(const Account *account, Pool *pool);
OrtStatus *account_save(const Account *account, const char *path);

/* ---- host_threads.c ---- */

/* What we know of the session's pool of threads. A zeroed HostThreads knows nothing. */
typedef struct {
    atomic_int found; /* the most that have been seen at once, the caller included */
    atomic_uint runs;
    bool has_work; /* ONNX Runtime runs nodes of the model too, so its threads are awake when our turn comes */
} HostThreads;

/* Is told how many threads the session may use. */
typedef OrtStatus *HostedWork(void *argument, int threads);
/* Calls `work` on this thread, while ONNX Runtime's others are kept from spinning if they might. */
OrtStatus *host_threads_yield(HostThreads *host, const OrtKernelContext *call, HostedWork *work, void *argument);

/* ---- compute.c ---- */

typedef struct Computation Computation;

/* What all of a session's computations share. */
typedef struct {
    Runtime runtime;
    const OrtLogger *logger;
    Settings settings;
    HostThreads host;
    bool has_trimmed; /* the heap */
} Session;

/* The part need not outlive the call. */
OrtStatus *computation_create(const bf16r_model *part, Session *session, Computation **made);
/* Finds the part's inputs and outputs among those of its fused node. */
OrtStatus *computation_connect(Computation *computation, const OrtNode *fused, OrtNodeComputeInfo **info);
bool computation_makes(const Computation *computation, const char *output);
void computation_free(Computation *computation);

/* ---- claim.c ---- */

/* Of one graph: the main one, or a body. A zeroed Claim is empty. */
typedef struct {
    Computation **parts; /* an entry is NULL once it has been handed over */
    size_t part_count;
    Account account;
    bool has_bf16;
    bool may_have_calls; /* ONNX Runtime may inline them, and ask again */
    bool keeps_host_busy;
    const char *warning;  /* NULL, or why all of it is left, where no node is to blame */
    const char **remarks; /* NULL, or the rewrite's warnings, with NULL after the last */
    Pool pool;
} Claim;

/* Claims what we should run. It fails only where the session must, and has then claimed nothing. `has_bf16` if an
 * earlier graph of the model had. */
OrtStatus *claim_graph(Session *session, const OrtGraph *graph, bool has_bf16, OrtEpGraphSupportInfo *support,
                       Claim *claim);
void claim_free(Claim *claim);

/* ---- provider.c ---- */

OrtEp *provider_create(Runtime runtime, const OrtSessionOptions *options, const OrtLogger *logger);
void provider_free(OrtEp *base);
