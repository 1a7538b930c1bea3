/* Runs the suites, from the project's root. CK_RUN_SUITE chooses one. */
#include "support.h"

#include <stdlib.h>

int main(void) {
    static const struct {
        const char *name;
        void (*add)(TCase *);
    } suites[] = {
        {"base", add_base_tests},
        {"formats", add_format_tests},
        {"amp", add_amp_tests},
        {"kernels", add_kernel_tests},
        {"tiles", add_tile_tests},
        {"products", add_product_tests},
        {"meaning", add_meaning_tests},
        {"differential", add_differential_tests},
        {"runtime", add_runtime_tests},
        {"learning", add_learning_tests},
        {"commands", add_command_tests},
        {"properties", add_property_tests},
        {"stand-ins", add_stand_in_tests},
        {"rebinding", add_rebinding_tests},
        {"state", add_state_tests},
        {"threads", add_thread_tests},
        {"api", add_api_tests},
        {"training", add_training_tests},
        {"released", add_released_tests},
        {"metrics", add_metrics_tests},
        {"arrays", add_array_tests},
        {"random", add_random_tests},
        {"protections", add_protection_tests},
        {"corrections", add_correction_tests},
        {"savings", add_saving_tests},
        {"accuracy", add_accuracy_tests},
        {"conformance", add_conformance_tests},
        {"fusion", add_fusion_tests},
        {"jobs", add_api_job_tests},
        {"sequences", add_sequence_tests},
        {"service", add_service_tests},
        {"limits", add_limit_tests},
        {"partition", add_partition_tests},
    };
    char root[] = "/tmp/bf16rewrite-XXXXXX";
    if (!mkdtemp(root)) return 1;
    setenv("TEST_ROOT", root, 1);
    SRunner *runner = srunner_create(NULL);
    for (int i = 0; i < COUNT_OF(suites); i++) {
        Suite *suite = suite_create(suites[i].name);
        TCase *tests = tcase_create(suites[i].name);
        tcase_set_timeout(tests, 300);
        suites[i].add(tests);
        suite_add_tcase(suite, tests);
        srunner_add_suite(runner, suite);
    }
    srunner_run_all(runner, CK_ENV);
    bool passed = srunner_ntests_run(runner) && !srunner_ntests_failed(runner);
    srunner_free(runner);
    return system("rm -rf \"$TEST_ROOT\"") || !passed;
}

/* The tests free nothing. The tool, which many of them run, is checked for leaks. */
__attribute__((visibility("default"))) const char *__asan_default_options(void); /* NOLINT */
const char *__asan_default_options(void) {                                       /* NOLINT */
    return "detect_leaks=0";
}
