/* What a long-running process meets. */
#include "api_support.h"
#include "base/cgroup.h"
#include "base/cores.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WIDTH = 256 };

/* The product of ones with weights of `weight`, plus a bias of ones that is too large to be copied at the start. */
static void save_product(const char *name, int weight) {
    bf16r_model *model = load(TEXT("x:N,256; w:256,256=%d; b:16,256=1; h=MatMul(x w); y=Add(h b)", weight));
    expect_success(bf16r_model_save(model, scratch(name)));
}

static bf16r_context *open_product(int threads) {
    bf16r_model *model;
    bf16r_context *context;
    save_product("m.onnx", 1);
    expect_success(bf16r_model_load(scratch("m.onnx"), &model));
    expect_success(bf16r_context_new(model, threads, &context));
    return context;
}

static bf16r_error *run_product(bf16r_context *context) {
    static float ones[16 * WIDTH];
    const void *data;
    for (int i = 0; i < COUNT_OF(ones); i++) ones[i] = 1;
    /* No assertion here: each takes a lock, which a forked child might inherit. */
    bf16r_error *failure = bf16r_set_input(context, "x", BF16R_F32, 2, (int64_t[]){16, WIDTH}, ones);
    if (!failure) failure = bf16r_run(context);
    if (!failure) failure = bf16r_get_output(context, "y", NULL, NULL, NULL, &data);
    if (failure) return failure;
    if (((const float *)data)[COUNT_OF(ones) - 1] != WIDTH + 1) abort();
    return NULL;
}

static const struct {
    const char *command;
    bool is_harmless;
} changes[] = {
    {"cat other.onnx > m.onnx"},
    {": > m.onnx"},
    {"mv other.onnx m.onnx", true},
    {"rm m.onnx", true},
};

START_TEST(a_file_changes_before_the_first_run) {
    save_product("other.onnx", 2);
    bf16r_context *context = open_product(1);
    succeed(TEXT("cd $T; %s", changes[_i].command));
    if (changes[_i].is_harmless)
        expect_success(run_product(context));
    else
        expect_error(run_product(context), "m.onnx has changed");
}

START_TEST(a_file_changes_after_the_first_run) {
    save_product("other.onnx", 2);
    bf16r_context *context = open_product(1);
    expect_success(run_product(context));
    succeed(TEXT("cd $T; %s", changes[_i].command));
    expect_success(run_product(context));
}

START_TEST(a_changed_file_is_not_saved) {
    bf16r_model *model;
    save_product("m.onnx", 1);
    expect_success(bf16r_model_load(scratch("m.onnx"), &model));
    succeed("truncate -s 100 $T/m.onnx");
    bf16r_error *failure = bf16r_model_save(model, scratch("out.onnx"));
    ck_assert(failure && access(scratch("out.onnx"), F_OK));
}

START_TEST(another_bus_error_is_still_fatal) {
    open_product(1);
    raise(SIGBUS);
}

START_TEST(threads_that_cannot_start_are_done_without) {
    bf16r_context *context = open_product(3);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, (size_t)1 << 50);
    pthread_setattr_default_np(&attributes);
    expect_success(run_product(context));
    CONTAINS(bf16r_context_warning(context, 0), "threads cannot be started");
}

static void *serve(void *context) {
    while (!run_product(context)) continue;
    abort();
}

START_TEST(a_child_that_is_forked_during_a_run_can_run) {
    bf16r_context *context = open_product(1);
    pthread_t server;
    pthread_create(&server, NULL, serve, context);
    for (int i = 0; i < 20; i++) {
        usleep(200);
        pid_t child = fork();
        if (!child) {
            signal(SIGALRM, SIG_DFL);
            alarm(60);
            _exit(run_product(context) != NULL);
        }
        int status;
        waitpid(child, &status, 0);
        ck_assert_int_eq(status, 0);
    }
}

START_TEST(an_affinity_that_is_set_later_counts) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    unsetenv("OMP_NUM_THREADS");
    ck_assert(!sched_setaffinity(0, sizeof one, &one));
    ck_assert_int_eq(cores_allowed(), 1);
}

#define VERSION_2 "30 20 0:26 / $T rw - cgroup2 cgroup2 rw"
#define VERSION_1                                                                                                      \
    "31 20 0:27 / $T/cpu,cpuacct rw shared:5 - cgroup cgroup rw,cpuacct,cpu\n"                                         \
    "32 20 0:28 /docker/x $T/memory rw - cgroup cgroup rw,memory"

static const struct {
    const char *membership, *mounts, *files;
    double cores, bytes;
} cgroups[] = {
    {"0::/a/b", VERSION_2, "echo 150000 100000 > a/b/cpu.max; echo 4096 > a/b/memory.max", 1.5, 4096},
    {"0::/a/b", VERSION_2, "echo max 100000 > a/b/cpu.max; echo 300000 100000 > a/cpu.max", 3, INFINITY},
    {"0::/elsewhere", VERSION_2, "echo 50000 100000 > cpu.max; echo 77 > memory.max", 0.5, 77},
    {"0::/a", VERSION_2, "echo max 100000 > a/cpu.max; echo max > a/memory.max", INFINITY, INFINITY},
    {"5:cpuset:/a\n4:cpuacct,cpu:/a\n0::/", VERSION_1,
     "cd cpu,cpuacct/a; echo 400000 > cpu.cfs_quota_us; echo 100000 > cpu.cfs_period_us", 4, INFINITY},
    {"4:cpu,cpuacct:/a", VERSION_1, "cd cpu,cpuacct/a; echo -1 > cpu.cfs_quota_us; echo 100000 > cpu.cfs_period_us",
     INFINITY, INFINITY},
    {"6:memory:/docker/x/a", VERSION_1, "echo 9000 > memory/a/memory.limit_in_bytes", INFINITY, 9000},
};

START_TEST(a_cgroup_bounds_cores_and_memory) {
    succeed(TEXT("cd $T; mkdir -p a/b cpu,cpuacct/a memory/a; echo \"%s\" > mountinfo; %s", cgroups[_i].mounts,
                 cgroups[_i].files));
    CgroupLimits limits = cgroup_read_limits(write_text("cgroup", cgroups[_i].membership), scratch("mountinfo"));
    ck_assert(limits.cores == cgroups[_i].cores && limits.bytes == cgroups[_i].bytes);
}

START_TEST(a_nan_stays_in_its_group) {
    static const char *const models[] = {
        "x:1,2,2,10; w:6,1,1,1=1; y=Conv(x w) group='2'",
        "x:1,6,2,10; w:6,3,3,3=1; y=Conv(x w) group='2' pads='1 1 1 1'",
        "x:1,2,2,10; w:2,3,1,1=1; y=ConvTranspose(x w) group='2'",
    };
    const Model *model = rewritten(load_text(xml_of(22, models[_i])), "", NULL);
    Tensor x = random_tensor(model->graph->inputs.items[0]->shape, &(Random){1});
    tensor_set(&x, shape_count(&x.shape) / 2 + 3, NAN);
    const Tensor *y = run_on(model, (RunOptions){0}, &x)->results.items;
    int counts[2] = {0};
    for (int64_t i = 0; i < shape_count(&y->shape); i++)
        counts[2 * i / shape_count(&y->shape)] += !!isnan(tensor_get(y, i));
    ck_assert(!counts[0] && counts[1]);
}

#ifdef SANITIZED
enum { IS_SANITIZED = true };
#else
enum { IS_SANITIZED = false };
#endif

void add_service_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_file_changes_before_the_first_run, 0, COUNT_OF(changes));
    tcase_add_loop_test(tests, a_file_changes_after_the_first_run, 0, COUNT_OF(changes));
    tcase_add_test(tests, a_changed_file_is_not_saved);
    /* A sanitizer has a handler of its own, and locks that a child inherits. */
    if (!IS_SANITIZED) {
        tcase_add_test_raise_signal(tests, another_bus_error_is_still_fatal, SIGBUS);
        tcase_add_test(tests, a_child_that_is_forked_during_a_run_can_run);
    }
    tcase_add_test(tests, threads_that_cannot_start_are_done_without);
    tcase_add_test(tests, an_affinity_that_is_set_later_counts);
    tcase_add_loop_test(tests, a_cgroup_bounds_cores_and_memory, 0, COUNT_OF(cgroups));
    tcase_add_loop_test(tests, a_nan_stays_in_its_group, 0, 3);
}
