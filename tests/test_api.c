/* The public functions, called as a user would. */
#include "api_support.h"
#include "kernels/cpu.h"

START_TEST(the_library_describes_itself) {
    CONTAINS(succeed("$B --version"), TEXT(" %s ", bf16r_version()));
    ck_assert_int_eq(bf16r_has_native_bf16(), cpu_has_bf16());
}

START_TEST(a_model_lists_its_ends) {
    const bf16r_model *model = load("a:1; b:1; y=Add(a b)");
    ck_assert_str_eq(bf16r_model_input(model, 1), "b");
    ck_assert_str_eq(bf16r_model_output(model, 0), "y");
    ck_assert(!bf16r_model_input(model, 2) && !bf16r_model_output(model, 1));
}

START_TEST(a_rewrite_explains_itself_and_is_saved) {
    bf16r_model *model = load("x:4,4; y=MatMul(x x)"), *low;
    bf16r_type to;
    const char *reason;
    ck_assert(!bf16r_rewrite(model, NULL, &low));
    ck_assert(bf16r_model_cast(low, 0, &to, &reason) && to == BF16R_BF16 && *reason);
    ck_assert(bf16r_model_cast(low, 1, &to, NULL) && to == BF16R_F32);
    ck_assert(!bf16r_model_cast(low, 2, NULL, NULL) && !bf16r_model_warning(low, 0));
    ck_assert(!bf16r_model_save(low, scratch("low.xml")));
    CONTAINS(read_text(scratch("low.xml")), "to=\"16\"");
    expect_error(bf16r_model_save(low, scratch("none/low.xml")), "cannot write");
}

START_TEST(a_policy_comes_from_a_file) {
    bf16r_model *low;
    bf16r_policy *policy = bf16r_policy_new();
    expect_error(bf16r_policy_add_file(policy, scratch("none.xml")), "none.xml");
    ck_assert(!bf16r_policy_add_file(policy,
                                     write_text("p.xml", "<policy version='1'><fp32-ops>MatMul</fp32-ops></policy>")));
    ck_assert(!bf16r_rewrite(load("x:4,4; y=MatMul(x x)"), policy, &low));
    CONTAINS(bf16r_model_warning(low, 0), "nothing was demoted");
}

START_TEST(a_slow_path_is_reported) {
    bf16r_context *context;
    ck_assert(!bf16r_context_new(load("x:f64:300,300; y=Exp(x)"), 1, &context));
    expect_error(bf16r_set_input(context, "z", BF16R_F64, 0, NULL, NULL), "no input \"z\"");
    expect_error(bf16r_set_output(context, "x", NULL, 0), "no output \"x\"");
    ck_assert(!bf16r_set_input(context, "x", BF16R_F64, 2, (int64_t[]){300, 300}, NEW_ARRAY(&arena, double, 90000)));
    ck_assert(!bf16r_run(context));
    CONTAINS(bf16r_context_warning(context, 0), "plain loops");
    ck_assert(!bf16r_context_warning(context, 1));
}

START_TEST(an_input_buffer_may_take_an_output) {
    bf16r_context *context;
    float shared[] = {1, 2}, view[2];
    const void *data;
    ck_assert(!bf16r_context_new(load("x:2; s:i64:2=1 2; y=Neg(x); z=Reshape(x s); >y; >z"), 1, &context));
    ck_assert(!bf16r_set_input(context, "x", BF16R_F32, 1, (int64_t[]){2}, shared));
    ck_assert(!bf16r_set_output(context, "y", shared, sizeof shared) &&
              !bf16r_set_output(context, "z", view, sizeof view));
    for (int run = 0; run < 2; run++) {
        float before = shared[1];
        ck_assert(!bf16r_run(context) && !bf16r_get_output(context, "z", NULL, NULL, NULL, &data));
        ck_assert(shared[1] == -before && view[1] == before && ((const float *)data)[1] == before);
    }
    /* The result that was copied aside may be the next input. */
    ck_assert(!bf16r_set_input(context, "x", BF16R_F32, 1, (int64_t[]){2}, data) && !bf16r_run(context));
    ck_assert(shared[1] == 2 && view[1] == -2);
}

/* Gives the memory that lies at the output's place in an array of pointers. */
static int give_listed(void *memories, size_t output, bf16r_type type, int rank, const int64_t *dims, void **data) {
    (void)type, (void)rank, (void)dims;
    *data = ((void **)memories)[output];
    return 0;
}

static const void *output_data(const bf16r_context *context, const char *name) {
    const void *data;
    expect_success(bf16r_get_output(context, name, NULL, NULL, NULL, &data));
    return data;
}

START_TEST(outputs_are_computed_in_the_callers_memory) {
    bf16r_context *context;
    float x[] = {1, 2, 3}, y[] = {9, 9, 9, 9}, same[3];
    void *memories[] = {y, same, NULL};
    expect_success(bf16r_context_new(load("x:3; y=Neg(x); same=Identity(x); z=Abs(y); >y; >same; >z"), 1, &context));
    expect_success(bf16r_set_input(context, "x", BF16R_F32, 1, (int64_t[]){3}, x));
    bf16r_set_allocator(context, give_listed, (void *)memories);
    expect_success(bf16r_run(context));
    ck_assert(output_data(context, "y") == y && y[2] == -3 && y[3] == 9 && same[2] == 3);
    ck_assert(((const float *)output_data(context, "z"))[2] == 3);

    /* Where the input lies, it must wait until that has been read. */
    memories[0] = x;
    y[2] = 9;
    expect_success(bf16r_run(context));
    ck_assert(output_data(context, "y") != x && x[2] == -3 && same[2] == 3 && y[2] == 9);
}

/* One head of size 2, and room for four tokens. The last holds what only a write in place would leave. */
START_TEST(a_cache_is_written_in_place) {
    bf16r_model *model = load("q:1,1,2; last:i32:1=1; total:i32:1=2; "
                              "pk:1,1,4,2; pv:1,1,4,2; y nk nv=GroupQueryAttention(q q q pk pv last total) "
                              "domain='com.microsoft' num_heads='1' kv_num_heads='1'");
    if (_i) expect_success(bf16r_rewrite(model, NULL, &model));
    bf16r_context *context;
    float q[] = {2, 4}, keys[] = {2, 4, 0, 0, 0, 0, 7, 7}, values[] = {4, 8, 0, 0, 0, 0, 7, 7}, y[2];
    float apart[] = {9, 9, 9, 9, 9, 9, 9, 9};
    expect_success(bf16r_context_new(model, 1, &context));
    expect_success(bf16r_set_input(context, "q", BF16R_F32, 3, (int64_t[]){1, 1, 2}, q));
    expect_success(bf16r_set_input(context, "pk", BF16R_F32, 4, (int64_t[]){1, 1, 4, 2}, keys));
    expect_success(bf16r_set_input(context, "pv", BF16R_F32, 4, (int64_t[]){1, 1, 4, 2}, values));
    bf16r_set_allocator(context, give_listed, (void *[]){y, keys, apart});
    expect_success(bf16r_run(context));

    ck_assert(y[0] == 3 && y[1] == 6);
    const float new_keys[] = {2, 4, 2, 4, 0, 0, 7, 7}, new_values[] = {4, 8, 2, 4, 0, 0, 0, 0};
    for (int i = 0; i < COUNT_OF(keys); i++) ck_assert(keys[i] == new_keys[i] && apart[i] == new_values[i]);
}

START_TEST(a_model_tells_the_types_of_its_ends) {
    const bf16r_model *model = load("ids:i64:N,3; y=Cast(ids) to='1'");
    bf16r_type type;
    int rank, has_default;
    const int64_t *dims;
    const char *const *symbols;
    expect_success(bf16r_model_input_type(model, 0, &type, &rank, &dims, &symbols, &has_default));
    ck_assert(type == BF16R_I64 && rank == 2 && dims[0] == -1 && dims[1] == 3 && !has_default && !symbols[1]);
    ck_assert_str_eq(symbols[0], "N");

    expect_success(bf16r_model_output_type(model, 0, &type, &rank, NULL, NULL));
    ck_assert(type == BF16R_F32 && rank == 2);
    expect_error(bf16r_model_output_type(model, 1, NULL, NULL, NULL, NULL), "no output 1");
    ck_assert(strstr(bf16r_model_file(model, 0), "m.xml") && !bf16r_model_file(model, 1));
}

START_TEST(each_node_says_whether_it_can_run) {
    const bf16r_model *model = load("x:2; a=Relu(x); y=Mystery(a) domain='ours'");
    const char *op, *obstacle;
    ck_assert_str_eq(bf16r_model_node(model, 0, &op, &obstacle), "a");
    ck_assert(!strcmp(op, "Relu") && !obstacle);
    ck_assert_str_eq(bf16r_model_node(model, 1, NULL, &obstacle), "y");
    CONTAINS(obstacle, "ours.Mystery");
    ck_assert(!bf16r_model_node(model, 2, NULL, NULL));
}

START_TEST(memory_holds_what_a_file_would) {
    bf16r_model *low, *again;
    void *data;
    size_t size;
    expect_success(bf16r_rewrite(load("x:8,8; w:8,8=?; y=MatMul(x w)"), NULL, &low));
    expect_success(bf16r_model_check_path(low, scratch("low.onnx")));
    expect_error(bf16r_model_check_path(low, scratch("low.txt")), "low.txt");
    expect_success(bf16r_model_save(low, scratch("low.onnx")));
    expect_success(bf16r_model_save_memory(low, &data, &size));
    ck_assert_str_eq(succeed("wc -c < $T/low.onnx"), TEXT("%zu\n", size));
    ck_assert_mem_eq(data, read_text(scratch("low.onnx")), size);
    expect_success(bf16r_model_load_memory(data, size, &again));
    bf16r_free(data);
    ck_assert_str_eq(bf16r_model_output(again, 0), "y");
}

START_TEST(explanations_come_as_text) {
    bf16r_model *model = load("x:8,8; y=MatMul(x x)"), *low;
    bf16r_policy *policy = bf16r_policy_new();
    char *text;
    expect_success(bf16r_convert(model, policy, NULL, &low));
    expect_success(bf16r_explain(low, "json", &text));
    ck_assert_double_eq(json_at(text, "summary.multiply_adds"), 8 * 8 * 8);
    expect_success(bf16r_why(low, "y", &text));
    CONTAINS(text, "default bf16 list");

    bf16r_error *failure = bf16r_explain(model, "json", &text);
    ck_assert(failure && bf16r_error_cause(failure) == BF16R_USAGE);
    expect_error(bf16r_options_set(bf16r_options_new(), "thread", "1"), "did you mean \"threads\"");
}

START_TEST(text_is_made_safe_and_typos_are_guessed) {
    ck_assert_str_eq(bf16r_printable("a\033b"), "a\\x1bb");
    ck_assert_str_eq(bf16r_nearest("tnue", (const char *[]){"run", "tune"}, 2), "tune");
}

void add_api_tests(TCase *tests) {
    tcase_add_test(tests, the_library_describes_itself);
    tcase_add_test(tests, a_model_lists_its_ends);
    tcase_add_test(tests, a_model_tells_the_types_of_its_ends);
    tcase_add_test(tests, each_node_says_whether_it_can_run);
    tcase_add_test(tests, memory_holds_what_a_file_would);
    tcase_add_test(tests, explanations_come_as_text);
    tcase_add_test(tests, text_is_made_safe_and_typos_are_guessed);

    tcase_add_test(tests, a_rewrite_explains_itself_and_is_saved);
    tcase_add_test(tests, a_policy_comes_from_a_file);
    tcase_add_test(tests, a_slow_path_is_reported);
    tcase_add_test(tests, an_input_buffer_may_take_an_output);
    tcase_add_test(tests, outputs_are_computed_in_the_callers_memory);
    tcase_add_loop_test(tests, a_cache_is_written_in_place, 0, 2);
}
