/* The public functions that work on samples. */
#include "api_support.h"

#include <math.h>

/* bf16 steps by 2^-7 after 1, so it rounds this to 1. */
#define ALMOST_ONE (1 + 0x1p-9F)
#define SUM_OF_EIGHT "x:N,8; w:8,1=1; y=MatMul(x w)"

static void add_row(bf16r_arrays *arrays, float each) {
    const float row[] = {each, each, each, each, each, each, each, each};
    expect_success(bf16r_arrays_add(arrays, "x", BF16R_F32, 2, (int64_t[]){1, 8}, row));
}

static bf16r_samples *rows_of(float each, int count) {
    bf16r_samples *samples = bf16r_samples_new();
    for (int i = 0; i < count; i++) {
        bf16r_arrays *arrays = bf16r_arrays_new();
        add_row(arrays, each);
        bf16r_samples_add(samples, arrays);
    }
    return samples;
}

static float first_number(const bf16r_arrays *arrays, const char *name) {
    const void *data;
    for (size_t i = 0; bf16r_arrays_get(arrays, i, NULL, NULL, NULL, &data); i++)
        if (!strcmp(bf16r_arrays_get(arrays, i, NULL, NULL, NULL, NULL), name)) return *(const float *)data;
    return NAN;
}

static bf16r_model *demoted(const bf16r_model *model) {
    bf16r_model *low;
    expect_success(bf16r_rewrite(model, NULL, &low));
    return low;
}

START_TEST(a_model_is_evaluated_and_its_outputs_are_saved) {
    bf16r_arrays *outputs, *loaded;
    bf16r_report *report;
    expect_success(bf16r_evaluate(load(SUM_OF_EIGHT), rows_of(3, 1), NULL, &outputs, &report));
    expect_success(bf16r_arrays_save(outputs, scratch("y.npz")));
    expect_success(bf16r_arrays_load(scratch("y.npz"), &loaded));
    ck_assert_float_eq(first_number(loaded, "y"), 24);
    expect_error(bf16r_evaluate(load(SUM_OF_EIGHT), rows_of(3, 2), NULL, &outputs, &report), "2 samples");
}

static int read_almost_one(void *count, size_t index, bf16r_arrays *arrays) {
    ++*(int *)count;
    add_row(arrays, ALMOST_ONE);
    return index == 5;
}

START_TEST(a_comparison_reads_samples_from_a_callback) {
    bf16r_model *model = load(SUM_OF_EIGHT);
    bf16r_samples *samples = bf16r_samples_new();
    bf16r_report *report;
    int reads = 0;
    bf16r_samples_set_reader(samples, 3, read_almost_one, &reads);
    expect_success(bf16r_compare(model, demoted(model), samples, options_with("max-error", "0.001"), &report));
    ck_assert(reads == 3 && !bf16r_report_passed(report));
    ck_assert_double_eq_tol(json_at(bf16r_report_text(report, "json"), "outputs.0.relative_l2"),
                            1 - 1 / (double)ALMOST_ONE, 1e-9);
    expect_success(bf16r_report_save(report, "html", scratch("r.html")));
    CONTAINS(read_text(scratch("r.html")), "above --max-error");

    bf16r_samples_set_reader(samples, 9, read_almost_one, &reads);
    ck_assert(bf16r_error_cause(bf16r_compare(model, demoted(model), samples, NULL, &report)) == BF16R_CANCELLED);
    ck_assert(reads == 3 + 6 && !report);
}

static int cancel_at_half(void *last, bf16r_event event, const char *text, double done) {
    ck_assert(event == BF16R_STATUS && *text);
    *(double *)last = done;
    return done >= 0.5;
}

START_TEST(progress_can_cancel) {
    bf16r_model *model = load(SUM_OF_EIGHT);
    bf16r_options *options = bf16r_options_new();
    bf16r_report *report;
    double last = 0;
    bf16r_options_set_progress(options, cancel_at_half, &last);
    ck_assert(bf16r_error_cause(bf16r_compare(model, model, rows_of(1, 4), options, &report)) == BF16R_CANCELLED);
    ck_assert_double_eq(last, 0.5);
}

START_TEST(tuning_gives_a_policy) {
    bf16r_policy *tuned;
    bf16r_report *report;
    expect_success(bf16r_tune(load(SUM_OF_EIGHT), NULL, rows_of(ALMOST_ONE, 3), options_with("max-error", "0.001"),
                              &tuned, &report));
    ck_assert(bf16r_report_passed(report));
    expect_success(bf16r_policy_save(tuned, scratch("p.xml")));
    CONTAINS(read_text(scratch("p.xml")), ">y</fp32-nodes>");
}

START_TEST(a_profile_counts_its_runs) {
    bf16r_report *report;
    int is_warning;
    expect_success(bf16r_profile(load(SUM_OF_EIGHT), NULL, options_with("runs", "3"), &report));
    ck_assert_double_eq(json_at(bf16r_report_text(report, "json"), "runs"), 3);
    CONTAINS(bf16r_report_remark(report, 0, &is_warning), "made-up");
    ck_assert(!is_warning && !bf16r_report_text(report, "html"));
}

START_TEST(gradients_come_by_name) {
    bf16r_arrays *gradients;
    bf16r_report *report;
    expect_success(bf16r_gradients(load(SUM_OF_EIGHT), NULL, rows_of(3, 1), NULL, NULL, &gradients, &report));
    ck_assert(first_number(gradients, "w") == 3 && first_number(gradients, "x") == 1);
}

/* y is 8 and its target 0, so each weight has a gradient of 16, and a step of 1/32 halves it. */
START_TEST(training_gives_a_new_model) {
    bf16r_model *model = load(SUM_OF_EIGHT), *trained;
    bf16r_samples *data = bf16r_samples_new();
    bf16r_arrays *example = bf16r_arrays_new(), *outputs;
    add_row(example, 1);
    expect_success(bf16r_arrays_add(example, "target", BF16R_F32, 2, (int64_t[]){1, 1}, &(float){0}));
    bf16r_samples_add(data, example);

    bf16r_options *options = options_with("labels", "target");
    const char *settings[][2] = {{"loss", "mse"}, {"optimizer", "sgd"}, {"epochs", "1"}, {"learning-rate", "0.03125"}};
    for (int i = 0; i < COUNT_OF(settings); i++)
        expect_success(bf16r_options_set(options, settings[i][0], settings[i][1]));
    bf16r_report *report;
    expect_success(bf16r_train(model, NULL, data, NULL, options, &trained, &report));

    expect_success(bf16r_evaluate(trained, rows_of(1, 1), NULL, &outputs, &report));
    ck_assert_float_eq(first_number(outputs, "y"), 4);
    expect_success(bf16r_evaluate(model, rows_of(1, 1), NULL, &outputs, &report));
    ck_assert_float_eq(first_number(outputs, "y"), 8);
}

static int is_above_eight(void *argument, size_t sample, const bf16r_arrays *outputs, double *score) {
    (void)argument;
    (void)sample;
    *score = first_number(outputs, "y") > 8 ? 1 : 0;
    return 0;
}

START_TEST(the_users_metric_decides) {
    bf16r_model *model = load(SUM_OF_EIGHT);
    bf16r_options *options = options_with("max-drop", "0.5");
    bf16r_report *report;
    bf16r_policy *tuned;
    expect_error(bf16r_compare(model, model, NULL, options, &report), "needs a metric");

    bf16r_options_set_metric(options, is_above_eight, NULL);
    expect_success(bf16r_compare(model, demoted(model), rows_of(ALMOST_ONE, 2), options, &report));
    CONTAINS(bf16r_report_text(report, "text"), "the metric drops by 1,");
    expect_success(bf16r_tune(model, NULL, rows_of(ALMOST_ONE, 3), options, &tuned, &report));
    ck_assert(tuned && json_at(bf16r_report_text(report, "json"), "score") == 1);
}

void add_api_job_tests(TCase *tests) {
    tcase_add_test(tests, a_model_is_evaluated_and_its_outputs_are_saved);
    tcase_add_test(tests, a_comparison_reads_samples_from_a_callback);
    tcase_add_test(tests, progress_can_cancel);
    tcase_add_test(tests, tuning_gives_a_policy);
    tcase_add_test(tests, a_profile_counts_its_runs);
    tcase_add_test(tests, gradients_come_by_name);
    tcase_add_test(tests, training_gives_a_new_model);
    tcase_add_test(tests, the_users_metric_decides);
}
