/* The random ops: their moments, and which draws are the same. */
#include "support.h"

static const struct {
    const char *model;
    double mean, variance;
} distributions[] = {
    {"y=RandomNormal() shape='40000' mean='3' scale='2'", 3, 4},
    {"x:200,200; y=RandomNormalLike(x)", 0, 1},
    {"y=RandomUniform() shape='200,200' low='-1' high='5'", 2, 3},
    {"x:40000; y=RandomUniformLike(x) dtype='11'", 0.5, 1 / 12.0},
    {"p:40000=0.25; y=Bernoulli(p)", 0.25, 0.25 * 0.75},
    /* The chances are 1/4, 0 and 3/4. */
    {"x:1,3=0 -inf 1.0986123; y=Multinomial(x) sample_size='40000'", 1.5, 0.75},
};

START_TEST(moments_are_the_distributions) {
    const Tensor *y = run_seeded(load_text(xml_of(22, distributions[_i].model)), (RunOptions){0})->results.items;
    double count = (double)shape_count(&y->shape), mean = distributions[_i].mean, sum = 0, squares = 0;
    ck_assert_double_eq(count, 40000);
    for (int64_t i = 0; i < shape_count(&y->shape); i++) {
        sum += tensor_get(y, i);
        squares += pow(tensor_get(y, i) - mean, 2);
    }
    /* Four standard errors. */
    ck_assert_double_eq_tol(sum / count, mean, 4 * sqrt(distributions[_i].variance / count));
    ck_assert_double_eq_tol(squares / count / distributions[_i].variance, 1, 4 * sqrt(2 / count));
}

START_TEST(draws_follow_the_seed_the_node_and_the_run) {
    const Model *model =
        load_text(xml_of(22, "a=RandomNormal() shape='8,8'; b=RandomNormal() shape='8,8'; d=Sub(a b); y=MatMul(d d)"));
    Runner *first = run_seeded(model, (RunOptions){.seed = 1}), *again = run_seeded(model, (RunOptions){.seed = 1});
    ck_assert(distance(first, again) == 0 && tensor_get(first->results.items, 0) != 0);
    ck_assert(distance(first, run_seeded(rewritten(model, "", NULL), (RunOptions){.seed = 1})) < FUSED_BF16_ERROR);
    ck_assert(distance(first, run_seeded(model, (RunOptions){.seed = 2})) > 0.5);
    OK(runner_time(again, &(double){0}, &error));
    ck_assert(distance(first, again) > 0.5);
}

void add_random_tests(TCase *tests) {
    tcase_add_loop_test(tests, moments_are_the_distributions, 0, COUNT_OF(distributions));
    tcase_add_test(tests, draws_follow_the_seed_the_node_and_the_run);
}
