/* What the three attention kernels share: finding a head in each operand, and masking scores. */
#pragma once

#include "kernels/internal.h"

/* Heads are counted over the whole batch. */
static inline int64_t attention_heads(const Kernel *kernel) {
    return shape_span(&kernel->results[0].shape, 0, 2);
}

/* Where a row of one of the result's heads starts, in an operand or in the result itself. */
char *attention_row(const Kernel *kernel, const Layout *layout, const void *memory, int64_t head, int64_t row);

/* Applies the bias, the visibility and the band, if there are any, to one query's padded scores for some of the keys.
 * `scratch` has room for two such rows. */
void attention_mask(const Call *call, int64_t head, int64_t query, Range keys, float *scores, float *scratch);
/* False if the ceiling leaves the bias of these keys as it is, for every query. */
bool attention_may_lower_bias(const Call *call, int64_t head, Range keys, float *scratch);
/* The band alone. */
void attention_apply_band(const Call *call, int64_t head, int64_t query, Range keys, float *scores);
/* The keys that the band leaves to a query; all, if there is none. */
Range attention_band(const Call *call, int64_t head, int64_t query);
/* Asks for the masks as those functions read them. False if they cannot. */
bool attention_take_masks(Kernel *kernel);

/* `sum` is that of the terms of a row's softmax, before the division. */
static inline bool attention_zeroes_row(const KernelSpec *spec, float sum) {
    return spec->nan_rows_to_zero ? !(sum > 0) : spec->hidden_rows_to_zero && sum == 0;
}

/* With heads inside tokens, as the queries usually lie, the transpose that follows is free. */
Layout attention_result_layout(const KernelRequest *request, DType type);
