/* Choosing the nodes that we take of a host's graph. */
#include "api_support.h"
#include "kernels/cpu.h"

#define PRODUCT "x:64,512; w:512,512=1; h=MatMul(x w); "

typedef struct {
    const char *model;
    const char *parts; /* for each node, the digit of its part, or a dash */
    const char *reason;
    bool takes_all;
} PartitionCase;

static const PartitionCase cases[] = {
    {PRODUCT "y=Relu(h)", "00"},
    {"x:64,512; y=Relu(x)", "-", "no product"},
    {"x:64,512; y=Relu(x)", "0", .takes_all = true},
    {"x:64,512; w:512,512; y=MatMul(x w)", "-", "no product"},
    {PRODUCT "n=Unheard(h); y=MatMul(x w)", "---", "borders"},
    {PRODUCT "n=RandomNormalLike(h); y=MatMul(n w)", "0-1", "generator", .takes_all = true},
    {PRODUCT "n=RandomNormalLike(x); y=Add(h n)", "0-0", "generator", .takes_all = true},
};

static bf16r_partition *partition_of(const bf16r_model *model, const bf16r_policy *policy, bool takes_all) {
    bf16r_partition *partition;
    expect_success(bf16r_partition_new(model, policy, NULL, NULL, takes_all, &partition));
    return partition;
}

START_TEST(each_node_gets_a_part_or_a_reason) {
    const PartitionCase *test = &cases[_i];
    bf16r_model *model = load(test->model);
    bf16r_policy *policy = bf16r_policy_new();
    bf16r_partition *partition = partition_of(model, policy, test->takes_all);
    bool is_explained = !test->reason;
    for (size_t i = 0; test->parts[i]; i++) {
        const char *reason;
        int part = bf16r_partition_node(partition, i, &reason, NULL);
        ck_assert_int_eq(part, test->parts[i] == '-' ? -1 : test->parts[i] - '0');
        ck_assert(part < 0 ? reason != NULL : bf16r_partition_part(partition, (size_t)part) != NULL);
        is_explained |= part < 0 && test->reason && strstr(reason, test->reason);
    }
    ck_assert(is_explained);
    bf16r_partition_free(partition);
    bf16r_policy_free(policy);
    bf16r_model_free(model);
}

START_TEST(what_would_meet_reference_loops_stays_with_the_host) {
    bf16r_model *model = load("x:1,256,16,16; w:256,256,2,2=1; y=ConvTranspose(x w)");
    bf16r_policy *policy = bf16r_policy_new();
    bf16r_partition *partition = partition_of(model, policy, false);
    ck_assert_int_eq(bf16r_partition_node(partition, 0, NULL, NULL), cpu_onednn_is_slow() ? -1 : 0);
    bf16r_partition_free(partition);
    bf16r_policy_free(policy);
    bf16r_model_free(model);
}

START_TEST(a_part_outlives_its_model_and_computes_in_bf16) {
    bf16r_model *model = load("x:1,8; w:8,1=1; y=MatMul(x w)");
    bf16r_policy *policy = bf16r_policy_new();
    bf16r_partition *partition = partition_of(model, _i ? policy : NULL, true);
    ck_assert_double_eq(bf16r_partition_bf16_multiply_adds(partition), _i ? 8 : 0);
    bf16r_context *context;
    expect_success(bf16r_context_new(bf16r_partition_part(partition, 0), 1, &context));
    bf16r_partition_free(partition);
    bf16r_policy_free(policy);
    bf16r_model_free(model);

    float x[8] = {1 + 0x1p-9F}, y;
    expect_success(bf16r_set_input(context, "x", BF16R_F32, 2, (int64_t[]){1, 8}, x));
    expect_success(bf16r_set_output(context, "y", &y, sizeof y));
    expect_success(bf16r_run(context));
    ck_assert_float_eq(y, _i ? 1 : x[0]);
    bf16r_context_free(context);
}

START_TEST(the_host_keeps_what_it_asks_to_and_a_bad_policy_is_the_callers_fault) {
    bf16r_model *model = load(PRODUCT "y=Relu(h)");
    bf16r_policy *policy = bf16r_policy_new();
    bf16r_partition *partition;
    expect_success(bf16r_partition_new(model, policy, NULL, (const char *[]){"y", NULL}, true, &partition));
    ck_assert_int_eq(bf16r_partition_node(partition, 0, NULL, NULL), 0);
    ck_assert_int_eq(bf16r_partition_node(partition, 1, NULL, NULL), -1);
    bf16r_partition_free(partition);

    expect_success(bf16r_policy_add(policy, "fp32-nodes", "absent"));
    bf16r_error *failure = bf16r_partition_new(model, policy, NULL, NULL, true, &partition);
    ck_assert_int_eq(bf16r_error_cause(failure), BF16R_USAGE);
    expect_error(failure, "absent");
    bf16r_policy_free(policy);
    bf16r_model_free(model);
}

void add_partition_tests(TCase *tests) {
    tcase_add_loop_test(tests, each_node_gets_a_part_or_a_reason, 0, COUNT_OF(cases));
    tcase_add_test(tests, what_would_meet_reference_loops_stays_with_the_host);
    tcase_add_loop_test(tests, a_part_outlives_its_model_and_computes_in_bf16, 0, 2);
    tcase_add_test(tests, the_host_keeps_what_it_asks_to_and_a_bad_policy_is_the_callers_fault);
}
