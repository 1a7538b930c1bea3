/* bf16rewrite: puts fp32 models in bf16, says why, and runs them. docs/library.md is the guide.
 *
 * A function that can fail returns NULL on success, or an error for the caller to free. Nothing prints or exits.
 * A model never changes, and any number of threads may use it; any other handle serves one thread at a time. */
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
typedef struct bf16r_options bf16r_options;
typedef struct bf16r_arrays bf16r_arrays;
typedef struct bf16r_samples bf16r_samples;
typedef struct bf16r_report bf16r_report;
typedef struct bf16r_partition bf16r_partition;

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

typedef enum {
    BF16R_INVALID,     /* a file or an input is wrong, or cannot be read or written */
    BF16R_UNSUPPORTED, /* valid, but beyond what is implemented */
    BF16R_USAGE,       /* an option or argument is wrong */
    BF16R_CANCELLED    /* by a callback */
} bf16r_cause;

const char *bf16r_version(void);
const char *bf16r_error_message(const bf16r_error *error);
bf16r_cause bf16r_error_cause(const bf16r_error *error);
void bf16r_error_free(bf16r_error *error);
/* For what a function hands over through a `char **` or a `void **`, or returns as a `char *`. */
void bf16r_free(void *memory);

/* ---- Models ---- */

/* ONNX or XML. The file must not change while the model lives; memory is copied. */
bf16r_error *bf16r_model_load(const char *path, bf16r_model **model);
bf16r_error *bf16r_model_load_memory(const void *data, size_t size, bf16r_model **model);
/* The suffix, .onnx or .xml, chooses the format. */
bf16r_error *bf16r_model_save(const bf16r_model *model, const char *path);
/* As ONNX, in one piece, so up to 2 GB. */
bf16r_error *bf16r_model_save_memory(const bf16r_model *model, void **data, size_t *size);
/* Whether bf16r_model_save would accept the path, for those who want to know before long work. */
bf16r_error *bf16r_model_check_path(const bf16r_model *model, const char *path);
/* Rewrites and contexts keep what they need, so handles may be freed in any order. */
void bf16r_model_free(bf16r_model *model);
/* NULL past the last. */
const char *bf16r_model_input(const bf16r_model *model, size_t index);
const char *bf16r_model_output(const bf16r_model *model, size_t index);
const char *bf16r_model_file(const bf16r_model *model, size_t index);
/* What the file declares. An open rank or dimension is -1. `symbols` is NULL, or has for each dimension its name or
 * NULL. Outputs may be NULL. */
bf16r_error *bf16r_model_input_type(const bf16r_model *model, size_t index, bf16r_type *type, int *rank,
                                    const int64_t **dims, const char *const **symbols, int *has_default);
bf16r_error *bf16r_model_output_type(const bf16r_model *model, size_t index, bf16r_type *type, int *rank,
                                     const int64_t **dims, const char *const **symbols);
/* The name of a node of the main graph, or NULL past the last. `obstacle` is NULL if the node can be executed, with all
 * that it contains or calls, and else says why not. Outputs may be NULL. */
const char *bf16r_model_node(const bf16r_model *model, size_t index, const char **op, const char **obstacle);

/* For those who run parts of a model in another runtime. A part computes the tensors `outputs` from the tensors
 * `inputs`; both lists end with NULL. In a part of a rewritten model, these have the types of before the rewrite. */
bf16r_error *bf16r_model_part(const bf16r_model *model, const char *const *inputs, const char *const *outputs,
                              bf16r_model **part);
/* Another runtime may have dropped a model's scopes and guards. The copy has those of `lender`, by tensors' names. */
bf16r_error *bf16r_model_with_scopes(const bf16r_model *model, const bf16r_model *lender, bf16r_model **copy);

/* ---- Options: the command line's, by their names without dashes; docs/library.md lists them. ---- */

typedef enum {
    BF16R_STATUS,    /* what is being done; the next status replaces it */
    BF16R_MILESTONE, /* a result on the way, such as that of an epoch */
    BF16R_PLAN       /* a line of "dump-plan" */
} bf16r_event;

/* `done` is the share of the present activity, or -1 if that is unknown. A result other than 0 cancels the work. */
typedef int bf16r_progress(void *argument, bf16r_event event, const char *text, double done);

/* Your own measure of one sample's outputs, where higher is better. The option "max-drop" limits how far its mean may
 * fall from that in fp32. A result other than 0 cancels the work. */
typedef int bf16r_metric(void *argument, size_t sample, const bf16r_arrays *outputs, double *score);

typedef enum { BF16R_SWITCH, BF16R_ONE_VALUE, BF16R_VALUES, BF16R_OPTIONAL_VALUE } bf16r_option_form;
typedef enum {
    BF16R_TO_OPTIONS,     /* bf16r_options_set */
    BF16R_TO_POLICY,      /* bf16r_policy_add */
    BF16R_TO_POLICY_FILE, /* bf16r_policy_add_file */
    BF16R_TO_SAMPLES,     /* bf16r_samples_set */
    BF16R_TO_CALLER,      /* the command line, a context or the provider acts on it itself */
} bf16r_option_receiver;

/* The name of each option there is, or NULL past the last. `value` and `group` are for a help text, and may become
 * NULL: the one for a switch, the other where the command line lacks the option. */
const char *bf16r_option(size_t index, bf16r_option_form *form, bf16r_option_receiver *receiver, const char **value,
                         const char **group);
/* A job is a command, "" for none, "rewrite", "context" or "provider". A function that is given an option of another
 * job warns of it, in its report or its model. */
int bf16r_option_applies(const char *option, const char *job);

/* Wherever options are taken, NULL stands for the defaults. */
bf16r_options *bf16r_options_new(void);
/* `value` is NULL for a switch. */
bf16r_error *bf16r_options_set(bf16r_options *options, const char *option, const char *value);
void bf16r_options_set_progress(bf16r_options *options, bf16r_progress *progress, void *argument);
void bf16r_options_set_metric(bf16r_options *options, bf16r_metric *metric, void *argument);
/* For `bf16r_compare` to report: what a run takes in another runtime, and in ours, as the caller has timed them. */
void bf16r_options_set_timing(bf16r_options *options, const char *peer, double peer_seconds, double own_seconds);
void bf16r_options_free(bf16r_options *options);

/* ---- Rewriting ---- */

bf16r_policy *bf16r_policy_new(void);
/* An option of the command line without its dashes, such as "bf16-ops", "fp32-ops", "fp32-vars" or "guard", and its
 * comma-separated values; NULL for a switch. */
bf16r_error *bf16r_policy_add(bf16r_policy *policy, const char *option, const char *values);
bf16r_error *bf16r_policy_add_file(bf16r_policy *policy, const char *path);
bf16r_error *bf16r_policy_save(const bf16r_policy *policy, const char *path);
void bf16r_policy_free(bf16r_policy *policy);

/* `policy` may be NULL for the default one. */
bf16r_error *bf16r_rewrite(const bf16r_model *model, const bf16r_policy *policy, bf16r_model **rewritten);
/* Applies the option "opset"; then, unless `policy` is NULL, rewrites, with the option "simulate". */
bf16r_error *bf16r_convert(const bf16r_model *model, const bf16r_policy *policy, const bf16r_options *options,
                           bf16r_model **converted);
/* The same on loading, which saves a copy of the graph. */
bf16r_error *bf16r_convert_file(const char *path, const bf16r_policy *policy, const bf16r_options *options,
                                bf16r_model **converted);
/* Of any model: "info". Of a rewritten one: "summary"; "deploying", which says where its file runs; or every
 * decision and cast as "text", "json" or "dot". */
bf16r_error *bf16r_explain(const bf16r_model *model, const char *format, char **text);
/* The chain of reasons for one node or tensor of a rewritten model. */
bf16r_error *bf16r_why(const bf16r_model *model, const char *name, char **text);
/* What the rewrite that made this model decided. Each returns a name, or NULL past the last; outputs may be NULL. */
const char *bf16r_model_decision(const bf16r_model *model, size_t index, const char **op, int *is_bf16,
                                 const char **reason);
const char *bf16r_model_cast(const bf16r_model *model, size_t index, bf16r_type *to, const char **reason);
const char *bf16r_model_warning(const bf16r_model *model, size_t index);

/* ---- Running ---- */

/* The contexts of a model share its packed weights. With `threads` 0, it uses the cores that are free. */
bf16r_error *bf16r_context_new(const bf16r_model *model, int threads, bf16r_context **context);
void bf16r_context_free(bf16r_context *context);
/* The switches "onednn" and "no-fuse" are the command line's. With "any-shape", inputs need not have the declared
 * shapes. With "no-spin", threads end after each run, where they would spin for a while. With "last-token", a
 * language model gives the scores of its last token alone. */
bf16r_error *bf16r_context_set_option(bf16r_context *context, const char *option, int on);
/* Of the random ops. Without one, each context draws other numbers. */
void bf16r_context_set_seed(bf16r_context *context, uint64_t seed);
/* For a context of 0 threads: it uses those that are free of so many cores, whatever OpenMP is set to. */
void bf16r_context_set_cores(bf16r_context *context, int cores);
/* The buffer is dense and row-major, and each run reads it in place. */
bf16r_error *bf16r_set_input(bf16r_context *context, const char *name, bf16r_type type, int rank, const int64_t *dims,
                             const void *data);
/* Forgets the buffers of all inputs, so that those with a default have that again. */
void bf16r_clear_inputs(bf16r_context *context);
/* Each run then fills this buffer, and fails if its `size` bytes are too few. */
bf16r_error *bf16r_set_output(bf16r_context *context, const char *name, void *data, size_t size);
/* Gives dense memory for the output with this index, or leaves `data` NULL. A result other than 0 cancels the run. */
typedef int bf16r_allocator(void *argument, size_t output, bf16r_type type, int rank, const int64_t *dims, void **data);
/* Each run then asks for the outputs that have no buffer, and computes them there. That may be an input's memory. */
void bf16r_set_allocator(bf16r_context *context, bf16r_allocator *allocator, void *argument);
bf16r_error *bf16r_run(bf16r_context *context);
/* A run in two steps. The first gives the results; what is carried changes only in the second. */
bf16r_error *bf16r_try(bf16r_context *context);
void bf16r_commit(bf16r_context *context);
/* A result of the last run. It is valid until the next, which may take it as an input. Outputs may be NULL. */
bf16r_error *bf16r_get_output(const bf16r_context *context, const char *name, bf16r_type *type, int *rank,
                              const int64_t **dims, const void **data);
/* Makes each run's result for an output the next run's input; a cache then grows in place. A `*` in both names pairs
 * all that match, as in "present.*" and "past_key_values.*". A carried input starts as zeros, with a length of 0.
 * bf16r_set_input replaces it for one run. */
bf16r_error *bf16r_carry(bf16r_context *context, const char *output, const char *input);
/* Starts the carried inputs anew. */
void bf16r_reset(bf16r_context *context);
/* What has run on a slow path; NULL past the last. */
const char *bf16r_context_warning(const bf16r_context *context, size_t index);

/* ---- Running inside another runtime, the host ---- */

/* Gives the memory that a tensor's external data names as its location; or NULL, if that is a file after all. */
typedef const void *bf16r_lender(void *argument, const char *location, size_t *size);
/* Loads ONNX from memory, whose weights stay where they are. Side files lie beside `path`, which need not exist. */
bf16r_error *bf16r_model_borrow(const char *path, const void *data, size_t size, bf16r_lender *lender, void *argument,
                                bf16r_model **model);

/* Chooses the nodes that we run rightly and faster than the host, or with `takes_all` all that we run rightly, and
 * rewrites them unless `policy` is NULL. `original` is NULL, or the file that the host has optimised into `model`; the
 * policy then speaks of that. The host keeps the makers of the tensors `kept`, which ends with NULL. Only a fault of
 * the policy has the cause BF16R_USAGE. */
bf16r_error *bf16r_partition_new(const bf16r_model *model, const bf16r_policy *policy, const char *original,
                                 const char *const *kept, int takes_all, bf16r_partition **partition);
/* NULL past the last. A part needs no borrowed memory. */
const bf16r_model *bf16r_partition_part(const bf16r_partition *partition, size_t index);
/* Of a node of the main graph: the index of its part, or -1 and a reason. Its multiply-adds are at typical sizes. */
int bf16r_partition_node(const bf16r_partition *partition, size_t index, const char **reason, double *multiply_adds);
double bf16r_partition_bf16_multiply_adds(const bf16r_partition *partition);
/* Whether the host keeps nodes that it may run on several threads. */
int bf16r_partition_keeps_host_busy(const bf16r_partition *partition);
const char *bf16r_partition_warning(const bf16r_partition *partition, size_t index);
void bf16r_partition_free(bf16r_partition *partition);

/* ---- Arrays and samples ---- */

bf16r_arrays *bf16r_arrays_new(void);
/* Copies the data, which is dense and row-major. */
bf16r_error *bf16r_arrays_add(bf16r_arrays *arrays, const char *name, bf16r_type type, int rank, const int64_t *dims,
                              const void *data);
/* Returns the name, or NULL past the last. Outputs may be NULL. */
const char *bf16r_arrays_get(const bf16r_arrays *arrays, size_t index, bf16r_type *type, int *rank,
                             const int64_t **dims, const void **data);
/* Both take NumPy's .npz. */
bf16r_error *bf16r_arrays_load(const char *path, bf16r_arrays **arrays);
bf16r_error *bf16r_arrays_save(const bf16r_arrays *arrays, const char *path);
void bf16r_arrays_free(bf16r_arrays *arrays);

/* Adds the arrays of one sample, which may be asked for more than once. A result other than 0 cancels the work. */
typedef int bf16r_sample_reader(void *argument, size_t index, bf16r_arrays *arrays);

/* A sample is an array for each input, by name. Samples come from one of three places; with none, or where NULL is
 * passed, one is made up. */
bf16r_samples *bf16r_samples_new(void);
/* From files, by the option "inputs" or "input"; or made up, by "shape". */
bf16r_error *bf16r_samples_set(bf16r_samples *samples, const char *option, const char *value);
/* From memory: takes over the arrays, as one more sample. */
void bf16r_samples_add(bf16r_samples *samples, bf16r_arrays *arrays);
/* From a callback, one at a time. */
void bf16r_samples_set_reader(bf16r_samples *samples, size_t count, bf16r_sample_reader *reader, void *argument);
void bf16r_samples_free(bf16r_samples *samples);

/* ---- Work on samples. Each function does what the command of its name does, and gives a report. ---- */

/* Makes the multiply-adds in a rewritten model's explanations those of real runs. It is the one function that changes a
 * model, so it comes before other threads use that. */
bf16r_error *bf16r_count_work(bf16r_model *model, const bf16r_samples *samples, const bf16r_options *options);
/* Gives the policy, which may be NULL, with what a rewrite by it learns from samples: for fp16, the peak of each
 * tensor, and for bf16 the means of its channels. A policy that has them keeps them. It takes the options of `compare`,
 * and the switch "judged": the result will be judged on the same samples, so means, which would flatter it, are left
 * out. */
bf16r_error *bf16r_calibrate(const bf16r_model *model, const bf16r_policy *policy, const bf16r_samples *samples,
                             const bf16r_options *options, bf16r_policy **calibrated, bf16r_report **report);
/* The command `run`. */
bf16r_error *bf16r_evaluate(const bf16r_model *model, const bf16r_samples *samples, const bf16r_options *options,
                            bf16r_arrays **outputs, bf16r_report **report);
/* The command `bench`. */
bf16r_error *bf16r_profile(const bf16r_model *model, const bf16r_samples *samples, const bf16r_options *options,
                           bf16r_report **report);
bf16r_error *bf16r_compare(const bf16r_model *reference, const bf16r_model *candidate, const bf16r_samples *samples,
                           const bf16r_options *options, bf16r_report **report);
/* Starts from `policy`, or from the default one. `tuned` is NULL if the limits cannot be met. */
bf16r_error *bf16r_tune(const bf16r_model *model, const bf16r_policy *policy, const bf16r_samples *samples,
                        const bf16r_options *options, bf16r_policy **tuned, bf16r_report **report);
/* In these two, a `policy` of NULL leaves the model's precision as it is. Without `output_gradients` they are ones. */
bf16r_error *bf16r_gradients(const bf16r_model *model, const bf16r_policy *policy, const bf16r_samples *samples,
                             const bf16r_arrays *output_gradients, const bf16r_options *options,
                             bf16r_arrays **gradients, bf16r_report **report);
/* `validation` may be NULL. Cancelling is no error here: `trained` has the last finished epoch's weights, or is NULL.
 */
bf16r_error *bf16r_train(const bf16r_model *model, const bf16r_policy *policy, const bf16r_samples *data,
                         const bf16r_samples *validation, const bf16r_options *options, bf16r_model **trained,
                         bf16r_report **report);

/* Whether all limits were met, and the work was done to its end. */
int bf16r_report_passed(const bf16r_report *report);
/* As "text" or "json"; a comparison also as "summary" or "html". NULL if the report has no such form. */
const char *bf16r_report_text(const bf16r_report *report, const char *format);
bf16r_error *bf16r_report_save(const bf16r_report *report, const char *format, const char *path);
/* A note or a warning; NULL past the last. `is_warning` may be NULL. */
const char *bf16r_report_remark(const bf16r_report *report, size_t index, int *is_warning);
void bf16r_report_free(bf16r_report *report);

/* ---- The rest ---- */

/* Of the "version", of the "machine" with the option "threads", or of the "ops". Of the "policy": its options, one a
 * line, with "=" after those that take values. */
bf16r_error *bf16r_about(const char *topic, const bf16r_options *options, char **text);
/* Whether this CPU has bf16 instructions. Without them it halves the weights, and is faster only on few rows. */
int bf16r_has_native_bf16(void);

void bf16r_from_float(uint16_t *to, const float *from, size_t count, bf16r_rounding rounding);
void bf16r_to_float(float *to, const uint16_t *from, size_t count);

/* Names come from strangers' files. Explanations and reports are safe to print, and this makes any other text so. */
char *bf16r_printable(const char *text);
/* The one of `count` words that a mistyped one is nearest to, or NULL. */
const char *bf16r_nearest(const char *word, const char *const *words, size_t count);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
