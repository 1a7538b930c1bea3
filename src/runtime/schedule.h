/* A graph as steps on memory: what lowering makes, and the run loop reads. */
#pragma once

#include "base/pages.h"
#include "base/parallel.h"
#include "kernels/kernel.h"
#include "runtime/runtime.h"
#include "runtime/weights.h"

typedef struct Schedule Schedule;

enum { STORAGE_ALIGNMENT = 64 };

typedef enum {
    STORAGE_PLANNED, /* in a schedule's buffer */
    STORAGE_GIVEN,   /* an input, or a weight */
    STORAGE_FIXED,   /* a value that depends on constants alone; a step reads it through a weight */
} StorageKind;

/* Memory that holds a value, and the values that are views of it. */
typedef struct {
    StorageKind kind;
    char *data;
    const Schedule *owner; /* if planned */
    size_t size, offset;   /* likewise */
    int first, last;       /* likewise: the steps during which it is needed */
    int readers_left;
    int writes;        /* how often it has been overwritten in place */
    const Value *root; /* if fixed: the value that it is */
} Storage;

typedef struct {
    Storage *storage;
    Layout layout;
} View;

typedef struct {
    Storage *storage; /* NULL if left out */
    size_t offset;
} Place;

typedef struct {
    const Kernel *kernel; /* NULL for an op's plain loops, or a gap */
    bool packs;           /* it only packs the kernel's weights, which change from run to run */
    int operand_count, result_count;
    Place *places;   /* operands, then results */
    void **pointers; /* the same, during a run */
    Storage *scratch;
    struct Gap *gap; /* NULL, or what this step stands for */
    Tensor *in, *out;
    const Node *node;
    StepInfo *info; /* NULL for a gap */
} Step;

/* A run of neighbouring nodes that depend on the sizes, and their steps in the schedule for the present ones. */
typedef struct Gap {
    const Node *first, *end;
    const Schedule *schedule;
    Range steps;
} Gap;

/* A fixed view in the form that a step reads. */
typedef struct {
    View source;
    Layout wanted;
    const Kernel *packer; /* NULL if `wanted` is the final form */
    Bytes key;
    size_t size;
    Storage *target;
} WeightRequest;

struct Schedule {
    Arena arena;
    LIST(Step) steps;
    LIST(Storage *) planned;
    LIST(const Kernel *) kernels;
    LIST(WeightRequest *) requests;
    size_t buffer_size, thread_scratch_size;

    WeightStore *store;
    LIST(Weight *) weights; /* that answer the requests */
};

/* Takes over a kernel, which may be NULL. */
const Kernel *schedule_keep(Schedule *schedule, const Kernel *kernel);
/* Memory in the buffer, needed from the next step on. */
Storage *schedule_reserve(Schedule *schedule, size_t size);
/* Appends a step whose places are still to be set. */
Step *schedule_add(Schedule *schedule, const Node *node, const Kernel *kernel, int operand_count, int result_count);
void schedule_add_gap(Schedule *schedule, Gap *gap);
/* Of the last step. */
void schedule_place(Schedule *schedule, int index, const View *view);
/* Gives each planned storage its offset, and sets the size of the buffer. */
void schedule_plan_memory(Schedule *schedule);
/* Leaves it empty. */
void schedule_free(Schedule *schedule);

/* From one thread's scratch to the next. A page between them keeps each core's prefetcher out of the other's. */
static inline size_t thread_scratch_stride(size_t size) {
    enum { PAGE = 4096 };
    return size ? align_up(size, PAGE) + PAGE : 0;
}

void schedule_bind_buffer(const Schedule *schedule, char *buffer);
bool schedule_run(const Schedule *schedule, ThreadScratch scratch, bool profiling, Error *error);
/* Goes on with the times of the schedule that it replaces, for the steps that both have. */
void schedule_inherit_times(const Schedule *schedule, const Schedule *old);
/* Appends its steps, with those of its gaps in their places. */
void schedule_list(const Schedule *schedule, Arena *arena, StepInfos *steps);

static inline char *view_data(const View *view) {
    return view->storage->data + (size_t)view->layout.offset * dtype_size(view->layout.type);
}

static inline size_t layout_bytes(const Layout *layout) {
    return (size_t)shape_count(&layout->shape) * dtype_size(layout->type);
}

static inline bool layout_lies_as(const Layout *layout, const Layout *wanted) {
    return layout->type == wanted->type && layout_same_strides(layout, wanted);
}

/* A copy outside any schedule. Both pointers are those of first elements. */
bool schedule_copy_now(void *to, const Layout *to_layout, const void *from, const Layout *from_layout,
                       KernelTarget target, Error *error);
