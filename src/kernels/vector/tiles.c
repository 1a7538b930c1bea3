/* Compiled once for each instruction set, with the loops in the headers below; TABLE names the table that this copy
 * defines. */
#include "kernels/vector/decoding_microkernel.h"
#include "kernels/vector/depthwise_microkernel.h"
#include "kernels/vector/gemm_microkernel.h"
#include "kernels/vector/gemv_microkernel.h"
#include "kernels/vector/pack_microkernel.h"
#include "kernels/vector/softmax_microkernel.h"

#ifndef TABLE
#define TABLE tiles_sse2
#endif

const Tiles TABLE = {
    .name = NATIVE ? ISA_NAME "bf16" : ISA_NAME,
    .lanes = LANES,
    .mr = TALLEST,
    .nr = {BEST_WIDTH * LANES, OTHER_WIDTH *LANES},
    .forms =
        {
            {.rows = TYPE_F32, .panel = TYPE_F32, .kr = 1},
            {.rows = TYPE_F32, .panel = TYPE_BF16, .kr = 2},
            {.rows = TYPE_F32, .panel = TYPE_F16, .kr = 1},
#if PAIRS_ROWS
            {.rows = TYPE_BF16, .panel = TYPE_BF16, .kr = PAIRED_STEP, .pairs_rows = true},
#elif NATIVE
            {.rows = TYPE_BF16, .panel = TYPE_BF16, .kr = 2},
#endif
        },
    .pack = pack,
    .im2col = im2col,
    .gate_rows = gate_rows,
#if PAIRS_ROWS
    .pair_rows = pair_rows,
#endif
    .multiply = multiply,
    .multiply_streams = multiply_streams,
    .depthwise = depthwise,
    .exponentiate = exponentiate,
    .peak = peak,
    .score_keys = score_keys,
    .weigh_values = weigh_values,
};
