/* A loop outside the kernels that is worth wider vectors than the baseline's. Arm has one width. */
#pragma once

#ifdef __x86_64__
#define ON_WIDER_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define ON_WIDER_VECTORS
#endif
