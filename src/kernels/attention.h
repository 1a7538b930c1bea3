/* What the three attention kernels share: finding a head in each operand, and masking scores. */
#pragma once

#include "kernels/internal.h"

/* Heads are counted over the whole batch. */
static inline int64_t attention_heads(const Kernel *kernel) {
    return shape_span(&kernel->results[0].shape, 0, 2);
}

/* Where a row of one of the result's heads starts, in an operand or in the result itself. */
char *attention_row(const Kernel *kernel, const Layout *layout, const void *memory, int64_t head, int64_t row);

/* Applies the bias and the visibility, if there are any, to one query's padded scores for some of the keys. `scratch`
 * has room for two such rows. */
void attention_mask(const Call *call, int64_t head, int64_t query, Range keys, float *scores, float *scratch);
/* Whether that can read them. */
bool attention_masks_fit(const KernelRequest *request);

/* With heads inside tokens, as the queries usually lie, the transpose that follows is free. */
Layout attention_result_layout(const KernelRequest *request, DType type);
