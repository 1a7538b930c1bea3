/* Any team gives the right answer; and how large the default team is. */
#include "base/cores.h"
#include "base/parallel.h"
#include "formats/arrays.h"
#include "support.h"

#include <limits.h>
#include <sys/wait.h>
#include <unistd.h>

/* Its inputs are made up as ones, for their names, so each element is 300. Neither is fixed, so it runs on oneDNN. */
#define PRODUCT "mask_a:200,300; mask_b:300,200; y=MatMul(mask_a mask_b)"

static bool is_all_300(const Tensor *y) {
    for (int64_t i = 0; i < shape_count(&y->shape); i++)
        if (tensor_get(y, i) != 300) return false;
    return shape_count(&y->shape) == (int64_t)200 * 200;
}

static const char *const settings[] = {
    "OMP_THREAD_LIMIT=1", "OMP_THREAD_LIMIT=3", "OMP_DYNAMIC=true", "OMP_MAX_ACTIVE_LEVELS=0", "OMP_NUM_THREADS=7,2",
};

/* There are more threads than cores, so that a dynamic team would be cut. */
START_TEST(openmp_may_grant_fewer_threads) {
    Tensors outputs = {0};
    long threads = 2 * sysconf(_SC_NPROCESSORS_ONLN) + 2;
    write_text("m.xml", xml_of(22, PRODUCT));
    succeed(TEXT("%s timeout 60 $B run $T/m.xml --seed 1 --threads %ld -o $T/y.npz", settings[_i], threads));
    OK(npz_read_file(scratch("y.npz"), &arena, &outputs, &error));
    ck_assert_msg(is_all_300(&outputs.items[0].tensor), "wrong under %s", settings[_i]);
}

static void run_again(void *runner, Range part, int thread) {
    (void)thread;
    if (!part.first) OK(runner_time(runner, &(double){0}, &error));
}

START_TEST(a_run_inside_the_callers_own_team) {
    Runner *runner = run_seeded(load_text(xml_of(22, PRODUCT)), (RunOptions){.threads = 4});
    memset(runner->results.items->data, 0, tensor_bytes(runner->results.items));
    parallel_for(2, 2, run_again, runner);
    ck_assert(is_all_300(runner->results.items));
    ck_assert_int_eq(context_counts(runner->context).threads, 1);
}

START_TEST(both_sides_of_a_fork_can_run) {
    Runner *runner = run_seeded(load_text(xml_of(22, PRODUCT)), (RunOptions){.threads = 3});
    memset(runner->results.items->data, 0, tensor_bytes(runner->results.items));
    pid_t child = fork();
    if (!child) {
        signal(SIGALRM, SIG_DFL);
        alarm(60);
    }
    bool right = runner_time(runner, &(double){0}, &error) && is_all_300(runner->results.items);
    if (!child) _exit(!right);
    int status;
    waitpid(child, &status, 0);
    ck_assert(right && !status);
}

START_TEST(starved_threads_are_given_up_and_tried_again) {
    Backoff backoff = {0};
    for (int window = 0; window < 6; window++) backoff_update(&backoff, 8, 1, 9.80 + 0.02 * window);
    backoff_update(&backoff, 8, 0, 9.92);
    for (int window = 0; window < 6; window++) backoff_update(&backoff, 8, 8, 9.94 + 0.02 * window);
    ck_assert_int_eq(backoff.given_up, 0);
    backoff_update(&backoff, 8, 8, 10.06);
    ck_assert_int_eq(backoff.given_up, 4);
    backoff_update(&backoff, 4, 0, 10.2);
    ck_assert_int_eq(backoff.given_up, 4);
    backoff_update(&backoff, 4, 0, 10.4);
    ck_assert_int_eq(backoff.given_up, 0);

    /* The retry fails, so the next pause is longer than the first. */
    backoff_update(&backoff, 8, 1, 10.42);
    backoff_update(&backoff, 8, 1, 10.44);
    backoff_update(&backoff, 7, 0, 10.8);
    ck_assert_int_eq(backoff.given_up, 1);
}

/* Two threads on one core starve each other, on any machine. */
START_TEST(a_default_team_shrinks_to_its_cores) {
    const char *bench = "OMP_NUM_THREADS=2 OMP_WAIT_POLICY=active taskset -c $(taskset -pc $$ | grep -o '[0-9]*$') "
                        "$B bench models/digits.xml --shape image=64x1x8x8 --runs 300 --dump-plan";
    CONTAINS(succeed(bench), "plan 2");
    ck_assert(!strstr(succeed(TEXT("%s --threads 2 --runs 20", bench)), "plan 2"));
}

void add_thread_tests(TCase *tests) {
    tcase_add_loop_test(tests, openmp_may_grant_fewer_threads, 0, COUNT_OF(settings));
    tcase_add_test(tests, a_run_inside_the_callers_own_team);
    tcase_add_test(tests, both_sides_of_a_fork_can_run);
    tcase_add_test(tests, starved_threads_are_given_up_and_tried_again);
    tcase_add_test(tests, a_default_team_shrinks_to_its_cores);
}
