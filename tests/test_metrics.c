/* The measures of accuracy, against arithmetic. */
#include "support.h"

static Metrics measure(Shape shape, const float *reference, const float *actual) {
    Metrics metrics = {.name = "logits"};
    metrics_add(&metrics, &(Tensor){TYPE_F32, shape, (void *)reference}, &(Tensor){TYPE_F32, shape, (void *)actual},
                &(Limits){.rtol = 0.5, .atol = 0});
    return metrics;
}

START_TEST(errors_follow_their_formulas) {
    Metrics metrics = measure(SHAPE(2, 2), (float[]){3, 0, -4, 0}, (float[]){0, 4, -3, 0});
    ck_assert_double_eq_tol(metrics_error(&metrics), sqrt(9 + 16 + 1) / 5, 1e-12);
    ck_assert_double_eq_tol(metrics_cosine(&metrics), 12 / 25.0, 1e-12);
    ck_assert_double_eq(metrics.largest_error, 4);
    ck_assert_double_eq(metrics_top1(&metrics), 0.5);
    ck_assert_int_eq(metrics.outside_tolerance, 2);
}

START_TEST(only_like_special_values_agree) {
    Metrics metrics =
        measure(SHAPE(5), (float[]){NAN, INFINITY, 1, NAN, INFINITY}, (float[]){NAN, INFINITY, NAN, 1, -INFINITY});
    ck_assert_int_eq(metrics.lost, 3);
    ck_assert(!(metrics_error(&metrics) <= 1));
}

void add_metrics_tests(TCase *tests) {
    tcase_add_test(tests, errors_follow_their_formulas);
    tcase_add_test(tests, only_like_special_values_agree);
}
