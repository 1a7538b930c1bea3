/* One harness for every op: its kernels against its plain loops in both precisions, and its gradient against finite
 * differences. ONNX's own test data, in test_runtime.c, vouches for the plain loops and the expansions. */
#include "kernels/cpu.h"
#include "support.h"
#include "train/gradients.h"

#include <stdlib.h>

static const char *const cases[] = {
#include "op_cases.inc"
};

static Model *case_model(int index) {
    return load_text(xml_of(24, cases[index] + (*cases[index] == '!')));
}

/* The meaning of the others is tested on ONNX's cases and against ONNX Runtime, in tests/python. */
START_TEST(every_kernel_and_gradient_has_a_case) {
    char *all = text_join(&arena, &(Strings){(const char **)cases, COUNT_OF(cases), 0}, " ");
    for (int i = 0; op_at(i); i++)
        if ((op_at(i)->lower || op_at(i)->grad) && !(op_at(i)->traits & (OP_INTERNAL | OP_RANDOM)))
            ck_assert_msg(strstr(all, TEXT("=%s(", op_at(i)->name)) || strstr(all, TEXT("type='%s'", op_at(i)->name)),
                          "%s has no case", op_at(i)->name);
}

START_TEST(isa_limit_holds) {
    const char *limit = getenv("ONEDNN_MAX_CPU_ISA");
    if (limit && strstr("AVX2 SSE41 ADVANCED_SIMD", limit))
        ck_assert(!cpu_has_bf16() && !strstr(cpu_isa_name(), "512"));
    const Runner *runner = run_seeded(
        rewritten(load_text(xml_of(22, "x:1,16,8,8; w:16,16,3,3=?; y=Conv(x w)")), "", NULL), (RunOptions){0});
    ck_assert(context_counts(runner->context).emulates_bf16 == !cpu_has_bf16());
}

static void check_kernels(int index, bool low, bool onednn_only) {
    const Model *model = low ? rewritten(case_model(index), ALL_BF16, NULL) : case_model(index);
    const Runner *reference = run_seeded(model, (RunOptions){.reference = true}),
                 *unfused = run_seeded(model, (RunOptions){.no_fuse = true, .onednn_only = onednn_only});
    double plain = distance(reference, unfused),
           fused = distance(reference, run_seeded(model, (RunOptions){.onednn_only = onednn_only}));
    ck_assert_msg(plain <= (low ? BF16_ERROR : FP32_ERROR) && fused <= (low ? FUSED_BF16_ERROR : FP32_ERROR),
                  "%s in %s%s: off by %g, fused by %g", cases[index], low ? "bf16" : "fp32",
                  onednn_only ? " on oneDNN" : "", plain, fused);
    StepInfos steps = context_steps(unfused->context, &arena);
    for (int i = 0; i < steps.count && *cases[index] != '!'; i++)
        ck_assert_msg(steps.items[i]->kind != STEP_PLAIN_LOOPS || !op_find("", steps.items[i]->op)->lower,
                      "%s did not reach its kernel", steps.items[i]->op);
}

START_TEST(kernels_match_plain_loops) {
    for (int variant = 0; variant < 4; variant++) check_kernels(_i, variant % 2, variant / 2);
}

static Tensors gradients_of(Model *model, const Tensors *weights) {
    Tensors gradients = {0};
    Job job = {.source = {.has_seed = true}, .report = NEW(&arena, Report), .error = &error};
    OK(job_open(&job, model));
    OK(gradients_compute(&job, model, weights, &arena, &gradients));
    return gradients;
}

static double weighted_sum(Runner *runner, const Tensors *weights) {
    double sum = 0;
    OK(runner_time(runner, &(double){0}, &error));
    for (int i = 0; i < weights->count; i++)
        for (int64_t at = 0; at < shape_count(&weights->items[i].tensor.shape); at++)
            sum += tensor_get(&weights->items[i].tensor, at) * tensor_get(&runner->results.items[i], at);
    return sum;
}

START_TEST(gradients_match_finite_differences) {
    const double step = 1e-3;
    Random random = {1};
    Runner *runner = run_seeded(case_model(_i), (RunOptions){.reference = true});
    Tensors weights = runner_named_results(runner, &arena);
    for (int i = 0; i < weights.count; i++) {
        OK(tensor_allocate(&weights.items[i].tensor, &arena, &error));
        for (int64_t at = 0; at < shape_count(&weights.items[i].tensor.shape); at++)
            tensor_set(&weights.items[i].tensor, at, random_normal(&random));
    }
    Tensors exact = gradients_of(case_model(_i), &weights),
            low = gradients_of(rewritten(case_model(_i), ALL_BF16, NULL), &weights);
    for (int i = 0; i < runner->model->graph->inputs.count; i++) {
        const Tensor *input = &runner->inputs[i], *gradient = &exact.items[i].tensor;
        for (int probe = 0; probe < 8; probe++) {
            int64_t at = random_below(&random, shape_count(&input->shape));
            double x = tensor_get(input, at), sums[2];
            for (int side = 0; side < 2; side++) {
                tensor_set(input, at, side ? x - step : x + step);
                sums[side] = weighted_sum(runner, &weights);
            }
            tensor_set(input, at, x);
            double slope = (sums[0] - sums[1]) / (2 * step);
            ck_assert_msg(fabs(slope - tensor_get(gradient, at)) < 5e-3 * (1 + fabs(slope)),
                          "%s: %g, and differences give %g", cases[_i], tensor_get(gradient, at), slope);
        }
        Metrics metrics = {""};
        metrics_add(&metrics, gradient, &low.items[i].tensor, &NO_LIMITS);
        /* Where rounding changes which element is the largest, the gradient goes elsewhere. */
        if (!strstr(cases[_i], "Max"))
            ck_assert_msg(metrics_error(&metrics) < 0x1p-5, "%s: bf16 gradient off by %g", cases[_i],
                          metrics_error(&metrics));
    }
}

void add_kernel_tests(TCase *tests) {
    tcase_add_test(tests, every_kernel_and_gradient_has_a_case);
    tcase_add_test(tests, isa_limit_holds);
    tcase_add_loop_test(tests, kernels_match_plain_loops, 0, COUNT_OF(cases));
    for (int i = 0; i < COUNT_OF(cases); i++)
        if (*cases[i] != '!') tcase_add_loop_test(tests, gradients_match_finite_differences, i, i + 1);
}
