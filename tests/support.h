/* What the tests share. Check runs each test in a process of its own, so nothing here is freed. */
#pragma once

#include "accuracy/metrics.h"
#include "base/random.h"
#include "kernels/vector/tiles.h"
#include "passes/amp.h"
#include "session/document.h"
#include "session/load.h"
#include "session/runner.h"

#include <check.h>

extern Arena arena;
extern Error error;
#define TEXT(...) arena_printf(&arena, __VA_ARGS__)
#define OK(call) ck_assert_msg(call, "%s: %s", #call, error.message)
#define CONTAINS(text, part) ck_assert_msg(strstr(text, part), "\"%s\" is not in: %.1500s", part, text)

#define ALL_BF16 "preset=pure no-protect=all"
/* How far kernels may be from the plain loops. In bf16 a sum near a tie may round the other way, by 2^-8; and fusion
 * skips roundings, of 2^-9 each. */
#define FP32_ERROR 2e-6
#define BF16_ERROR 0x1p-8
#define FUSED_BF16_ERROR 0x1p-6

void add_base_tests(TCase *tests), add_format_tests(TCase *tests), add_amp_tests(TCase *tests),
    add_kernel_tests(TCase *tests), add_tile_tests(TCase *tests), add_runtime_tests(TCase *tests),
    add_learning_tests(TCase *tests), add_command_tests(TCase *tests), add_property_tests(TCase *tests),
    add_product_tests(TCase *tests), add_stand_in_tests(TCase *tests), add_rebinding_tests(TCase *tests),
    add_state_tests(TCase *tests), add_thread_tests(TCase *tests), add_meaning_tests(TCase *tests),
    add_differential_tests(TCase *tests), add_api_tests(TCase *tests), add_training_tests(TCase *tests),
    add_released_tests(TCase *tests), add_metrics_tests(TCase *tests), add_array_tests(TCase *tests),
    add_random_tests(TCase *tests), add_protection_tests(TCase *tests), add_accuracy_tests(TCase *tests),
    add_conformance_tests(TCase *tests), add_fusion_tests(TCase *tests), add_api_job_tests(TCase *tests),
    add_sequence_tests(TCase *tests), add_service_tests(TCase *tests), add_limit_tests(TCase *tests),
    add_partition_tests(TCase *tests), add_correction_tests(TCase *tests), add_saving_tests(TCase *tests);

/* The AVX512-BF16 tiles, compiled for any CPU. */
extern const struct Tiles tiles_stand_ins;
/* On Arm they would take minutes to compile, so the tiles without bf16 instructions take their place. */
#ifdef __aarch64__
#define tiles_stand_ins tiles_neon
#endif

/* A path in this test's own folder, which commands know as $T. */
const char *scratch(const char *name);
const char *write_text(const char *name, const char *text);
char *read_text(const char *path);

typedef struct {
    int status;
    char *out, *err;
} Outcome;

/* Runs a shell command, in which $B is the tool. */
Outcome shell(const char *command);
/* Its standard output; it must succeed. */
char *succeed(const char *command);
/* `path` is like "outputs.0.name". */
const json_t *json_find(const char *json, const char *path);
double json_at(const char *json, const char *path);
/* In the JSON of `train`. */
double last_epoch(const char *json, const char *key);

/* A model in shorthand, with items between semicolons: "x:2,3" is an fp32 input, "k:i64:2=0 1" a constant, "w:2,3=?"
 * one of seeded random numbers, "y=Add(x k) axis='1'" a node, and ">y" an output. Without any, the last node gives
 * them. */
char *xml_of(int opset, const char *shorthand);
Model *load_text(const char *xml);
/* `options` is like "preset=pure no-protect=all". */
Model *rewritten(const Model *model, const char *options, Rewrite *rewrite);
/* Runs on the seeded inputs that are made up for the model. */
Runner *run_seeded(const Model *model, RunOptions options);
Runner *run_on(const Model *model, RunOptions options, const Tensor *inputs);
/* Of normal numbers, in fp32. */
Tensor random_tensor(Shape shape, Random *random);
/* The largest relative L2 error among the results. */
double distance(const Runner *reference, const Runner *actual);
/* The largest error of one element among the results, over the largest element of its reference. */
double worst_element(const Runner *reference, const Runner *actual);
/* The steps' ops, between spaces, with "+" for an epilogue; conversions are left out. */
char *steps_of(const Runner *runner);
