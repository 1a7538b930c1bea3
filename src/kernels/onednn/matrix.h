/* Matrices as oneDNN's matmul takes them. */
#pragma once

#include "kernels/onednn/onednn.h"

/* Whether rows or columns are contiguous and nothing overlaps. Gives axes of size 1 strides that say so too. */
bool matrix_is_plain(Layout *layout);
/* Builds the primitive and binds its matrices to operands 0 and 1 and result 0. `bias` may be NULL. */
bool matmul_build(Primitive *primitive, const_dnnl_memory_desc_t a, const_dnnl_memory_desc_t b,
                  const_dnnl_memory_desc_t bias, const Layout *result, bool tolerate_slow);
