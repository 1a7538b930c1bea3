/* Carried state: caches that grow in place, and states that are copied. */
#include "bf16rewrite.h"
#include "support.h"

/* Six heads of queries, of size 16, share two of keys and values. */
#define INTERFACE "q:1,6,T,16; k:1,2,T,16; v:1,2,T,16; past.k:1,2,P,16; past.v:1,2,P,16; "
#define CONCATENATED "present.k=Concat(past.k k) axis='2'; present.v=Concat(past.v v) axis='-2'; "
#define REPEATED(t, from)                                                                                              \
    "u" t "=Unsqueeze(" from " two); e" t "=Expand(u" t " thrice); r" t "=Reshape(e" t " merged); "
#define GROUPED(k, v) "two:i64:1=2; thrice:i64:5=1 1 3 1 1; merged:i64:4=1 6 -1 16; " REPEATED("k", k) REPEATED("v", v)
#define OUTPUTS ">y; >present.k; >present.v"

static const struct {
    const char *name, *model;
    double limit;
} decoders[] = {
    {"eager, as optimum writes it",
     CONCATENATED GROUPED("present.k",
                          "present.v") "t=Transpose(rk) perm='0,1,3,2'; p=MatMul(q t); c:=0.25; s=Mul(p c); "
                                       "w=Softmax(s); y=MatMul(w rv); ",
     FP32_ERROR},
    {"TorchScript's scaled dot product",
     CONCATENATED GROUPED(
         "present.k", "present.v") "c:=0.5; t=Transpose(rk) perm='0,1,3,2'; a=Mul(q c); b=Mul(t c); "
                                   "p=MatMul(a b); w=Softmax(p); n=IsNaN(w); z:=0; g=Where(n z w); y=MatMul(g rv); ",
     FP32_ERROR},
    {"dynamo's, which transposes between reshapes",
     CONCATENATED GROUPED("present.k", "present.v") "three:i64:3=6 -1 16; four:i64:4=1 6 16 -1; f=Reshape(rk three); "
                                                    "x=Transpose(f) perm='0,2,1'; t=Reshape(x four); c:=0.5; a=Mul(q "
                                                    "c); b=Mul(t c); p=MatMul(a b); w=Softmax(p); "
                                                    "y=MatMul(w rv); ",
     FP32_ERROR},
    {"the Attention op with its own past", "y present.k present.v=Attention(q k v - past.k past.v); ", FP32_ERROR},
    {"the Attention op after a Concat", CONCATENATED "y=Attention(q present.k present.v); ", FP32_ERROR},
    {"a cache in bf16",
     "a=Cast(past.k) to='16'; b=Cast(k) to='16'; c=Concat(a b) axis='2'; present.k=Cast(c) to='1'; "
     "d=Cast(past.v) to='16'; e=Cast(v) to='16'; f=Concat(d e) axis='2'; present.v=Cast(f) to='1'; "
     "g=Cast(q) to='16'; h=Attention(g c f); y=Cast(h) to='1'; ",
     FUSED_BF16_ERROR},
};

/* Nothing but attention may touch as much as the whole cache. */
static void check_steps(const char *name, const Runner *runner, int64_t cache_elements) {
    StepInfos steps = context_steps(runner->context, &arena);
    bool decodes = false;
    for (int i = 0; i < steps.count; i++) {
        decodes |= !strncmp(steps.items[i]->implementation, "decoding:", strlen("decoding:"));
        ck_assert_msg(shape_count(&steps.items[i]->shape) < cache_elements, "%s: %s copies the cache", name,
                      step_title(steps.items[i], &arena));
    }
    ck_assert_msg(decodes, "%s runs as %s", name, steps_of(runner));
}

/* The lengths pass a step of the capacity, and a second chunk of keys. */
static void generate(const char *name, const Model *model, double limit) {
    static const int tokens[] = {20, 1, 1, 1, 1, 1, 101, 1, 1, 1, 1, 3, 126, 1, 1, 1, 1};
    Tensor fed[5] = {[3] = {TYPE_F32, SHAPE(1, 2, 0, 16), &arena}, [4] = {TYPE_F32, SHAPE(1, 2, 0, 16), &arena}};
    Runner runner;
    Random random = {5};
    OK(runner_open(&runner, model, &(RunOptions){.threads = 2}, &error));
    OK(context_carry(runner.context, "present.*", "past.*", &error));
    for (int step = 0; step < COUNT_OF(tokens); step++) {
        Tensor given[5] = {0};
        for (int i = 0; i < 3; i++) given[i] = fed[i] = random_tensor(SHAPE(1, i ? 2 : 6, tokens[step], 16), &random);
        int plans = context_counts(runner.context).plans_made;
        OK(context_run(runner.context, given, &runner.results, &error));
        OK(context_fetch(runner.context, 1, &error) && context_fetch(runner.context, 2, &error));

        const Runner *reference = run_on(model, (RunOptions){.reference = true}, fed);
        ck_assert_msg(distance(reference, &runner) <= limit, "%s: step %d is off by %g", name, step,
                      distance(reference, &runner));
        fed[3] = reference->results.items[1];
        fed[4] = reference->results.items[2];
        if (tokens[step] > 1) continue;
        check_steps(name, &runner, shape_count(&fed[3].shape));
        ck_assert_msg(step < 3 || context_counts(runner.context).plans_made == plans, "%s: step %d plans", name, step);
    }
}

START_TEST(a_cache_grows_in_place) {
    const Model *model = load_text(xml_of(24, TEXT(INTERFACE "%s" OUTPUTS, decoders[_i].model)));
    generate(decoders[_i].name, model, decoders[_i].limit);
    generate(decoders[_i].name, rewritten(model, "", NULL), FUSED_BF16_ERROR);
}

static DType type_of_cache(const char *more, RunOptions options) {
    const Model *model = load_text(xml_of(24, TEXT(INTERFACE "%s" OUTPUTS "%s", decoders[1].model, more)));
    Tensor given[5] = {0};
    Runner runner;
    Random random = {5};
    OK(runner_open(&runner, rewritten(model, "", NULL), &options, &error));
    OK(context_carry(runner.context, "present.*", "past.*", &error));
    for (int i = 0; i < 3; i++) given[i] = random_tensor(SHAPE(1, i ? 2 : 6, 3, 16), &random);
    OK(context_run(runner.context, given, &runner.results, &error) && context_fetch(runner.context, 1, &error));

    const Tensor *keys = &runner.results.items[1];
    for (int64_t i = 0; i < shape_count(&keys->shape); i++)
        if (tensor_get(keys, i) != bf16_round((float)tensor_get(&given[1], i))) return TYPE_F32;
    return TYPE_BF16;
}

START_TEST(a_cache_is_bf16_unless_something_reads_it_in_fp32) {
    ck_assert_int_eq(type_of_cache("", (RunOptions){0}), TYPE_BF16);
    ck_assert_int_eq(type_of_cache("", (RunOptions){.no_fuse = true}), TYPE_F32);
    ck_assert_int_eq(type_of_cache("; more=Exp(present.k); >more", (RunOptions){0}), TYPE_F32);
}

START_TEST(only_the_last_token_is_scored_if_so_asked) {
    const char *head = "w:8,20=?; b:20=?; m=MatMul(h w); y=Add(m b)";
    const Model *model = load_text(xml_of(22, TEXT("x:2,N,8; h=Tanh(x); %s", head)));
    const Model *sliced = load_text(xml_of(22, TEXT("x:2,N,8; t=Tanh(x); from:i64:1=-1; to:i64:1=99; axis:i64:1=1; "
                                                    "h=Slice(t from to axis); %s",
                                                    head)));
    Runner runner;
    Random random = {5};
    OK(runner_open(&runner, model, &(RunOptions){.last_token = true}, &error));
    for (int length = 1; length < 8; length++) {
        const Tensor x = random_tensor(SHAPE(2, length, 8), &random);
        OK(context_run(runner.context, &x, &runner.results, &error));
        ck_assert(shape_equal(&runner.results.items[0].shape, &SHAPE(2, 1, 20)));
        ck_assert(distance(run_on(sliced, (RunOptions){.reference = true}, &x), &runner) <= FP32_ERROR);
    }
    ck_assert_int_gt(context_counts(runner.context).plans_rebound, 0);

    const Tensor x = random_tensor(SHAPE(2, 3, 8), &random);
    OK(runner_open(&runner, load_text(xml_of(22, "x:2,N,8; y=Tanh(x)")), &(RunOptions){.last_token = true}, &error));
    ck_assert(!context_run(runner.context, &x, &runner.results, &error));
    CONTAINS(error.message, "last-token needs an output");
}

#define DONE(call) ck_assert_msg(!(failure = (call)), "%s", bf16r_error_message(failure))
static bf16r_error *failure;

static bf16r_context *open_context(const char *shorthand) {
    const char *xml = xml_of(22, shorthand);
    bf16r_model *model;
    bf16r_context *context;
    DONE(bf16r_model_load_memory(xml, strlen(xml), &model));
    DONE(bf16r_context_new(model, 1, &context));
    return context;
}

static void give(bf16r_context *context, const char *name, const float *data, int64_t count) {
    DONE(bf16r_set_input(context, name, BF16R_F32, 1, &count, arena_copy(&arena, data, (size_t)count * sizeof *data)));
}

#define GIVE(context, name, ...) give(context, name, (float[]){__VA_ARGS__}, COUNT_OF(((float[]){__VA_ARGS__})))

/* Its numbers, between spaces. */
static const char *output_of(const bf16r_context *context, const char *name) {
    const int64_t *dims;
    const void *data;
    int rank;
    Strings numbers = {0};
    DONE(bf16r_get_output(context, name, NULL, &rank, &dims, &data));
    int64_t count = 1;
    for (int axis = 0; axis < rank; axis++) count *= dims[axis];
    for (int64_t i = 0; i < count; i++) PUSH(&arena, numbers, TEXT("%g", ((const float *)data)[i]));
    return text_join(&arena, &numbers, " ");
}

static const char *after_run(bf16r_context *context, const char *name) {
    DONE(bf16r_run(context));
    return output_of(context, name);
}

START_TEST(a_state_starts_at_zero_and_can_be_set_and_reset) {
    bf16r_context *context = open_context("x:N; sum:N; next=Add(sum x)");
    DONE(bf16r_carry(context, "next", "sum"));
    GIVE(context, "x", 1, 2);
    ck_assert_str_eq(after_run(context, "next"), "1 2");
    ck_assert_str_eq(after_run(context, "next"), "2 4");
    GIVE(context, "sum", 10, 20);
    ck_assert_str_eq(after_run(context, "next"), "11 22");
    ck_assert_str_eq(after_run(context, "next"), "12 24");
    bf16r_reset(context);
    GIVE(context, "x", 7);
    ck_assert_str_eq(after_run(context, "next"), "7");
}

START_TEST(states_may_trade_places) {
    bf16r_context *context = open_context("a:1; b:1; sum=Add(a b); old=Identity(b); >sum; >old");
    DONE(bf16r_carry(context, "sum", "b"));
    DONE(bf16r_carry(context, "old", "a"));
    GIVE(context, "b", 1);
    for (int i = 0; i < 9; i++) DONE(bf16r_run(context));
    ck_assert_str_eq(after_run(context, "sum"), "89");
    ck_assert_str_eq(output_of(context, "old"), "55");
}

START_TEST(a_failed_run_leaves_the_cache_as_it_was) {
    bf16r_context *context = open_context(
        "x:N; past:P; present=Concat(past x) axis='0'; i=Cast(x) to='7'; y=Gather(present i); >y; >present");
    float buffer[4];
    DONE(bf16r_carry(context, "present", "past"));
    GIVE(context, "x", 0, 1);
    DONE(bf16r_run(context));
    GIVE(context, "x", 9);
    CONTAINS(bf16r_error_message(bf16r_run(context)), "out of range");
    GIVE(context, "past", 5, 5, 5);
    CONTAINS(bf16r_error_message(bf16r_run(context)), "out of range");
    bf16r_clear_inputs(context);

    GIVE(context, "x", 1);
    DONE(bf16r_set_output(context, "present", buffer, 2 * sizeof *buffer));
    CONTAINS(bf16r_error_message(bf16r_run(context)), "does not fit");
    bf16r_commit(context);
    DONE(bf16r_set_output(context, "present", buffer, sizeof buffer));
    DONE(bf16r_try(context));
    ck_assert_str_eq(output_of(context, "present"), "0 1 1");

    GIVE(context, "x", 2);
    ck_assert_str_eq(after_run(context, "present"), "0 1 2");
    ck_assert_float_eq(buffer[2], 2);
}

static const char *draw(const uint64_t *seed) {
    bf16r_context *context = open_context("y=RandomNormal() shape='4'");
    if (seed) bf16r_context_set_seed(context, *seed);
    return after_run(context, "y");
}

START_TEST(contexts_draw_alike_only_with_one_seed) {
    ck_assert_str_ne(draw(NULL), draw(NULL));
    ck_assert_str_eq(draw(&(uint64_t){7}), draw(&(uint64_t){7}));
    ck_assert_str_ne(draw(&(uint64_t){7}), draw(&(uint64_t){8}));
}

START_TEST(a_placeholder_keeps_a_cache_and_an_empty_vector_does_not) {
    bf16r_context *context = open_context("cache:1,1,N,1; left:M; none:0,1,1,1=; empty:0=; y=Neg(cache); z=Neg(left); "
                                          "kept=Identity(none); gone=Identity(empty); >y; >z; >kept; >gone");
    DONE(bf16r_carry(context, "kept", "cache"));
    DONE(bf16r_carry(context, "gone", "left"));
    DONE(bf16r_set_input(context, "cache", BF16R_F32, 4, (int64_t[]){1, 1, 2, 1}, (float[]){3, 4}));
    GIVE(context, "left", 5);
    for (int i = 0; i < 2; i++) DONE(bf16r_run(context));
    ck_assert_str_eq(after_run(context, "y"), "-3 -4");
    ck_assert_str_eq(output_of(context, "z"), "");
}

static const struct {
    const char *name, *model;
} feedback[] = {
    {"in one stage", "x:N; one:1=1; a=Add(x one); y=Concat(one a) axis='0'"},
    {"past shapes that depend on data", "x:N; one:1=1; i=NonZero(x); flat:i64:1=-1; j=Reshape(i flat); g=Gather(x j); "
                                        "a=Add(g one); y=Concat(one a) axis='0'"},
};

START_TEST(a_result_may_be_the_next_input) {
    bf16r_context *context = open_context(feedback[_i].model);
    GIVE(context, "x", 1);
    for (int i = 0; i < 6; i++) {
        const int64_t *dims;
        const void *data;
        DONE(bf16r_run(context));
        DONE(bf16r_get_output(context, "y", NULL, NULL, &dims, &data));
        DONE(bf16r_set_input(context, "x", BF16R_F32, 1, dims, data));
    }
    ck_assert_str_eq(after_run(context, "y"), "1 2 3 4 5 6 7 8");
}

START_TEST(wrong_pairs_are_refused) {
    bf16r_context *context =
        open_context("in.a:2; in.b:i64:2; in.c:?; out.a=Neg(in.a); out.b=Abs(in.a); out.c=Neg(in.c); "
                     ">out.a; >out.b; >out.c");
    CONTAINS(bf16r_error_message(bf16r_carry(context, "out.*", "in.a")), "both need one *");
    CONTAINS(bf16r_error_message(bf16r_carry(context, "outa", "in.a")), "matches no output; did you mean \"out.a\"");
    CONTAINS(bf16r_error_message(bf16r_carry(context, "out.a", "ina")), "no input \"ina\"; did you mean \"in.a\"");
    CONTAINS(bf16r_error_message(bf16r_carry(context, "out.*", "in.*")), "it is f32, and \"in.b\" is i64");
    /* That pattern added nothing, though its first pair was right. */
    DONE(bf16r_carry(context, "out.b", "in.a"));
    CONTAINS(bf16r_error_message(bf16r_carry(context, "out.a", "in.a")), "carried from another already");
    DONE(bf16r_carry(context, "out.c", "in.c"));
    CONTAINS(bf16r_error_message(bf16r_run(context)), "\"in.c\" is open, so it must be given");
}

/* Node by node, the sum is rounded to bf16 and loses the 1; fused, it stays in a register. */
START_TEST(a_context_takes_options) {
    bf16r_context *context =
        open_context("x:1; one:bf16:1=1; a=Cast(x) to='16'; b=Add(a one); c=Sub(b a); y=Cast(c) to='1'");
    GIVE(context, "x", 1024);
    ck_assert_str_eq(after_run(context, "y"), "1");
    DONE(bf16r_context_set_option(context, "no-fuse", 1));
    DONE(bf16r_context_set_option(context, "onednn", 1));
    ck_assert_str_eq(after_run(context, "y"), "0");
    CONTAINS(bf16r_error_message(bf16r_context_set_option(context, "fast", 1)), "no option \"fast\"");
}

void add_state_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_cache_grows_in_place, 0, COUNT_OF(decoders));
    tcase_add_test(tests, a_state_starts_at_zero_and_can_be_set_and_reset);
    tcase_add_test(tests, a_cache_is_bf16_unless_something_reads_it_in_fp32);
    tcase_add_test(tests, only_the_last_token_is_scored_if_so_asked);
    tcase_add_test(tests, states_may_trade_places);
    tcase_add_test(tests, a_failed_run_leaves_the_cache_as_it_was);
    tcase_add_test(tests, contexts_draw_alike_only_with_one_seed);
    tcase_add_test(tests, a_placeholder_keeps_a_cache_and_an_empty_vector_does_not);
    tcase_add_loop_test(tests, a_result_may_be_the_next_input, 0, COUNT_OF(feedback));
    tcase_add_test(tests, wrong_pairs_are_refused);
    tcase_add_test(tests, a_context_takes_options);
}
