/* bf16rewrite: puts fp32 models in bf16, says why, and runs them. docs/library.md is the guide.
 *
 * A function that can fail returns NULL on success, or an error for the caller to free. Nothing prints or exits.
 * A model never changes, and any number of threads may use it; a policy or a context serves one thread at a time. */
#ifndef BF16REWRITE_H
#define BF16REWRITE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct bf16r_error bf16r_error;
typedef struct bf16r_model bf16r_model;
typedef struct bf16r_policy bf16r_policy;
typedef struct bf16r_context bf16r_context;

/* Numbered as in ONNX; a model may report others of its numbers. */
typedef enum {
    BF16R_F32 = 1,
    BF16R_U8 = 2,
    BF16R_I8 = 3,
    BF16R_I32 = 6,
    BF16R_I64 = 7,
    BF16R_BOOL = 9,
    BF16R_F16 = 10,
    BF16R_F64 = 11,
    BF16R_BF16 = 16
} bf16r_type;

typedef enum { BF16R_NEAREST, BF16R_TRUNCATE } bf16r_rounding;

const char *bf16r_version(void);
const char *bf16r_error_message(const bf16r_error *error);
void bf16r_error_free(bf16r_error *error);

/* ONNX or XML. The file must not change while the model lives; memory is copied. */
bf16r_error *bf16r_model_load(const char *path, bf16r_model **model);
bf16r_error *bf16r_model_load_memory(const void *data, size_t size, bf16r_model **model);
/* The suffix, .onnx or .xml, chooses the format. */
bf16r_error *bf16r_model_save(const bf16r_model *model, const char *path);
/* Rewrites and contexts keep what they need, so handles may be freed in any order. */
void bf16r_model_free(bf16r_model *model);
/* NULL past the last. */
const char *bf16r_model_input(const bf16r_model *model, size_t index);
const char *bf16r_model_output(const bf16r_model *model, size_t index);

bf16r_policy *bf16r_policy_new(void);
/* An option of the command line without its dashes, such as "bf16-ops", "fp32-ops", "fp32-vars" or "guard", and its
 * comma-separated values; NULL for a switch. */
bf16r_error *bf16r_policy_add(bf16r_policy *policy, const char *option, const char *values);
bf16r_error *bf16r_policy_add_file(bf16r_policy *policy, const char *path);
void bf16r_policy_free(bf16r_policy *policy);

/* `policy` may be NULL for the default one. */
bf16r_error *bf16r_rewrite(const bf16r_model *model, const bf16r_policy *policy, bf16r_model **rewritten);
/* What the rewrite that made this model decided. Each returns a name, or NULL past the last; outputs may be NULL. */
const char *bf16r_model_decision(const bf16r_model *model, size_t index, const char **op, int *is_bf16,
                                 const char **reason);
const char *bf16r_model_cast(const bf16r_model *model, size_t index, bf16r_type *to, const char **reason);
const char *bf16r_model_warning(const bf16r_model *model, size_t index);

/* The contexts of a model share its packed weights. `threads` is 0 for all cores. */
bf16r_error *bf16r_context_new(const bf16r_model *model, int threads, bf16r_context **context);
void bf16r_context_free(bf16r_context *context);
/* The buffer is dense and row-major, and each run reads it in place. */
bf16r_error *bf16r_set_input(bf16r_context *context, const char *name, bf16r_type type, int rank, const int64_t *dims,
                             const void *data);
/* Each run then fills this buffer, and fails if its `size` bytes are too few. */
bf16r_error *bf16r_set_output(bf16r_context *context, const char *name, void *data, size_t size);
bf16r_error *bf16r_run(bf16r_context *context);
/* A result of the last run, valid until the next. Outputs may be NULL. */
bf16r_error *bf16r_get_output(const bf16r_context *context, const char *name, bf16r_type *type, int *rank,
                              const int64_t **dims, const void **data);
/* What has run on a slow path; NULL past the last. */
const char *bf16r_context_warning(const bf16r_context *context, size_t index);
/* Whether this CPU has bf16 instructions. Without them bf16 is as accurate, but not faster. */
int bf16r_has_native_bf16(void);

void bf16r_from_float(uint16_t *to, const float *from, size_t count, bf16r_rounding rounding);
void bf16r_to_float(float *to, const uint16_t *from, size_t count);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
