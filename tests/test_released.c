/* Files that commit ba872d4 wrote must keep their meaning. Never write those in tests/released again. */
#include "support.h"

static const char *const models[] = {"tests/released/model.xml", "tests/released/model.onnx"};

START_TEST(weights_are_whole) {
    /* From ONNX Runtime. The weights are few-bit fractions, so these are exact. */
    static const double expected[] = {-11.49609375, -10.4921875, -0.9296875,  41.140625, -28.51171875,
                                      21.69140625,  18.90625,    40.61328125, -5.125};
    static float ones[] = {1, 1, 1, 1, 1, 1, 1, 1, 1};
    Model *model;
    OK(model_load(models[_i], &model, &error));
    const Tensor *y = run_on(model, (RunOptions){0}, &(Tensor){TYPE_F32, SHAPE(1, 9), ones})->results.items;
    for (int i = 0; i < COUNT_OF(expected); i++) ck_assert_double_eq(tensor_get(y, i), expected[i]);
}

START_TEST(guards_scopes_and_policy_decide_as_they_did) {
    ck_assert_str_eq(succeed(TEXT("$B %s --policy tests/released/policy.xml --dump | grep ^node", models[_i])),
                     read_text("tests/released/decisions.txt"));
}

void add_released_tests(TCase *tests) {
    tcase_add_loop_test(tests, weights_are_whole, 0, COUNT_OF(models));
    tcase_add_loop_test(tests, guards_scopes_and_policy_decide_as_they_did, 0, COUNT_OF(models));
}
