/* The best elements of each line: TopK, ArgMax and ArgMin. A heap holds the best so far, and few elements enter it. */
#include "kernels/internal.h"
#include <stdlib.h>

#include <math.h>

enum { BLOCK = 256 };

/* The larger is the better, both between scores and between the places of equal ones. */
typedef struct {
    int32_t score;
    int64_t place;
} Entry;

/* Floats in the order of integers, with NaN as the best, as in NumPy, and both zeros equal. */
static inline int32_t score_of(float value, float sign) {
    float signed_value = value * sign + 0.0F;
    int32_t bits;
    memcpy(&bits, &signed_value, sizeof bits);
    return isnan(value) ? INT32_MAX : bits ^ (bits >> 31 & INT32_MAX);
}

static bool is_worse(Entry a, Entry b) {
    return a.score < b.score || (a.score == b.score && a.place < b.place);
}

/* Puts `entry` in the place of the worst, which is at the root. */
static void replace_worst(Entry *heap, int64_t count, Entry entry) {
    int64_t at = 0;
    while (2 * at + 1 < count) {
        int64_t child = 2 * at + 1;
        if (child + 1 < count && is_worse(heap[child + 1], heap[child])) child++;
        if (!is_worse(heap[child], entry)) break;
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = entry;
}

typedef struct {
    int64_t lines, length, step, kept;
} Ranking;

static void select_best(const Kernel *kernel, const char *line, Entry *heap) {
    const Ranking *ranking = kernel->state;
    DType type = kernel->operands[0].type;
    float sign = kernel->spec->reduction == REDUCE_MAX ? 1 : -1, values[BLOCK];
    int64_t direction = kernel->spec->prefers_last ? 1 : -1;
    for (int64_t i = 0; i < ranking->kept; i++) heap[i] = (Entry){INT32_MIN, 0};

    for (int64_t first = 0; first < ranking->length; first += BLOCK) {
        int64_t count = MIN(BLOCK, ranking->length - first);
        routines_for_cpu()->load(values, 1, element_at(line, type, first * ranking->step), type, ranking->step, count);
        int32_t bar = heap[0].score, any = 0;
#pragma omp simd reduction(| : any)
        for (int64_t i = 0; i < count; i++) any |= score_of(values[i], sign) >= bar;
        if (!any) continue;

        for (int64_t i = 0; i < count; i++) {
            Entry entry = {score_of(values[i], sign), direction * (first + i)};
            if (is_worse(heap[0], entry)) replace_worst(heap, ranking->kept, entry);
        }
    }
}

static void rank_lines(void *argument, Range lines, int thread) {
    const Call *call = argument;
    const Kernel *kernel = call->kernel;
    const Ranking *ranking = kernel->state;
    DType type = kernel->operands[0].type;
    Entry *heap = own_scratch(call, thread);
    for (int64_t line = lines.first; line < range_end(lines); line++) {
        int64_t outer = line / ranking->step, inner = line % ranking->step;
        const char *from = element_at(call->operands[0], type, outer * ranking->length * ranking->step + inner);
        select_best(kernel, from, heap);

        for (int64_t rank = ranking->kept - 1; rank >= 0; rank--) {
            int64_t index = llabs(heap[0].place), at = (outer * ranking->kept + rank) * ranking->step + inner;
            replace_worst(heap, rank, heap[rank]);
            for (int i = 0; i < MAX_KERNEL_RESULTS; i++) {
                if (kernel->results[i].type == TYPE_I64)
                    copy_bytes((char *)call->results[i] + at * (int64_t)sizeof index, (char *)&index, sizeof index);
                else if (kernel->results[i].type)
                    copy_bytes(element_at(call->results[i], type, at), element_at(from, type, index * ranking->step),
                               dtype_size(type));
            }
        }
    }
}

static bool ranking_run(Call *call, Error *error) {
    (void)error;
    const Ranking *ranking = call->kernel->state;
    parallel_for(threads_for(call->kernel, ranking->lines * ranking->length), ranking->lines, rank_lines, call);
    return true;
}

bool ranking_create(const KernelRequest *request, Kernel *kernel) {
    (void)request;
    Layout *scores = &kernel->operands[0];
    if (!is_vector_type(scores->type)) return false;
    *scores =
        layout_dense(kernel->results[0].type == TYPE_I64 ? scores->type : kernel->results[0].type, &scores->shape);
    for (int i = 0; i < MAX_KERNEL_RESULTS; i++)
        if (kernel->results[i].type)
            kernel->results[i] = layout_dense(kernel->results[i].type, &kernel->results[i].shape);

    Ranking ranking = {.length = scores->shape.dims[kernel->spec->axis],
                       .step = shape_span(&scores->shape, kernel->spec->axis + 1, scores->shape.rank)};
    ranking.lines = shape_count(&scores->shape) / ranking.length;
    ranking.kept = shape_count(&kernel->results[0].shape) / ranking.lines;
    kernel->state = arena_copy(kernel->arena, &ranking, sizeof ranking);
    kernel->thread_scratch_size = (size_t)ranking.kept * sizeof(Entry);
    kernel->name = "ranking";
    kernel->run = ranking_run;
    return true;
}
