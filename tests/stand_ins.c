/* The source of the AVX512-BF16 tiles, compiled for any CPU. SIMDe stands in for the intrinsics, and these few for
 * those that it lacks. This tests the logic of that source, not the hardware. */
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include "base/bf16.h"
#include "base/fp16.h"

#include <math.h>

typedef uint16_t SixteenHalves __attribute__((vector_size(32)));
typedef float SixteenFloats __attribute__((vector_size(64)));
typedef uint32_t SixteenWords __attribute__((vector_size(64)));

/* Inlined into every shape of tile, these take minutes to compile. */
#define APART static __attribute__((noinline))

static inline __m512i widen_halves(__m256i halves) {
    return (__m512i) __builtin_convertvector((SixteenHalves)halves, SixteenWords);
}

/* The instruction takes denormals for zeros. */
APART SixteenHalves round_to_halves(__m512 floats) {
    SixteenHalves halves;
    for (int i = 0; i < 16; i++)
        halves[i] = bf16_from_float(fpclassify(floats[i]) == FP_SUBNORMAL ? 0 * floats[i] : floats[i], ROUND_NEAREST);
    return halves;
}

APART __m512i load_masked_bytes(uint64_t mask, const char *memory) {
    __m512i bytes = {0};
    for (int i = 0; i < 64; i++)
        if (mask >> i & 1) ((char *)&bytes)[i] = memory[i];
    return bytes;
}

APART void store_masked_bytes(char *memory, uint64_t mask, __m512i bytes) {
    for (int i = 0; i < 64; i++)
        if (mask >> i & 1) memory[i] = ((const char *)&bytes)[i];
}

static inline __m512 shuffle_in_quarters(__m512 a, __m512 b, int order) {
    __m512 shuffled;
    for (int i = 0; i < 16; i++) shuffled[i] = (i % 4 < 2 ? a : b)[i / 4 * 4 + (order >> 2 * (i % 4) & 3)];
    return shuffled;
}

static inline __m512 shuffle_quarters(__m512 a, __m512 b, int order) {
    __m512 shuffled;
    for (int i = 0; i < 16; i++) shuffled[i] = (i < 8 ? a : b)[(order >> 2 * (i / 4) & 3) * 4 + i % 4];
    return shuffled;
}

APART SixteenFloats load_f16(const void *memory) {
    SixteenFloats floats;
    fp16_to_floats(&floats, memory, 16);
    return floats;
}

APART __m512 dot_pairs(__m512 sums, __m512bh a, __m512bh b) {
    return _mm512_dpbf16_ps(sums, a, b);
}

/* NOLINTBEGIN(bugprone-reserved-identifier,bugprone-suspicious-include) */
#undef _mm512_dpbf16_ps
#undef _mm512_shuffle_ps
#define _mm512_dpbf16_ps dot_pairs
#define _mm512_cvtepu16_epi32 widen_halves
#define _mm512_cvtneps_pbh round_to_halves
#define _mm512_maskz_loadu_epi8 load_masked_bytes
#define _mm512_mask_storeu_epi8 store_masked_bytes
#define _mm512_shuffle_f32x4 shuffle_quarters
#define _mm512_shuffle_ps shuffle_in_quarters

#define STAND_INS
#define TABLE tiles_stand_ins
#include "kernels/vector/tiles.c"
/* NOLINTEND(bugprone-reserved-identifier,bugprone-suspicious-include) */
