/* ONNX's own tests of single nodes. */
#include "formats/arrays.h"
#include "support.h"

static bool passes_onnx_test(const char *name) {
    const char *folder = TEXT("/usr/share/libonnx-testdata/data/%s", name);
    Model *model;
    Runner runner = {0};
    Tensor inputs[16] = {0}, expected;
    bool ok = model_load(TEXT("%s/model.onnx", folder), &model, &error) &&
              runner_open(&runner, model, &(RunOptions){0}, &error);
    for (int i = 0; ok && i < model->graph->inputs.count; i++)
        if (!model->graph->inputs.items[i]->constant)
            ok = array_read_file(TEXT("%s/test_data_set_0/input_%d.pb", folder, i), &arena, &inputs[i], &error);
    ok = ok && context_run(runner.context, inputs, &runner.results, &error);
    for (int i = 0; ok && i < runner.results.count; i++) {
        Metrics metrics = {""};
        ok = array_read_file(TEXT("%s/test_data_set_0/output_%d.pb", folder, i), &arena, &expected, &error);
        if (ok) metrics_add(&metrics, &expected, &runner.results.items[i], &(Limits){.rtol = 1e-3, .atol = 1e-5});
        ok = ok && ((expected.type == runner.results.items[i].type && !metrics.outside_tolerance) ||
                    FAIL(&error, "output %d differs", i));
    }
    runner_close(&runner);
    model_free(model);
    return ok;
}

enum { ONNX_TEST_GROUPS = 16 };

START_TEST(onnx_node_tests) {
    Strings names = {0};
    text_split(&arena, read_text("tests/onnx_passes.txt"), "\n", &names);
    ck_assert_int_gt(names.count, 700);
    Strings failures = {0};
    for (int i = _i; i < names.count; i += ONNX_TEST_GROUPS)
        if (!passes_onnx_test(names.items[i])) PUSH(&arena, failures, TEXT("%s: %s", names.items[i], error.message));
    ck_assert_msg(!failures.count, "%.1500s", text_join(&arena, &failures, "\n"));
}

void add_conformance_tests(TCase *tests) {
    tcase_add_loop_test(tests, onnx_node_tests, 0, ONNX_TEST_GROUPS);
}
