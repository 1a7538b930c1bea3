/* Plans, fusion, threads, and ONNX's node tests. */
#include "bf16rewrite.h"
#include "formats/arrays.h"
#include "support.h"

#include <pthread.h>

#define HEADS "s:i64:4=1 6 2 8; "
#define PROJECT(t, order)                                                                                              \
    "w" t ":16,16=?; b" t ":16=?; m" t "=MatMul(x w" t "); a" t "=Add(m" t " b" t "); r" t "=Reshape(a" t " s); " t    \
    "=Transpose(r" t ") perm='" order "'; "

static const struct {
    const char *model, *steps;
} fusions[] = {
    {"x:1,16,6,6; w:16,16,3,3=?; b:16=?; c=Conv(x w b) pads='1,1,1,1'; a=Add(c x); y=Relu(a)", "Conv+"},
    {"x:1,16,6,6; w:16,16,1,1=?; s:16=?; v:16=2; c=Conv(x w); n=BatchNormalization(c s s s v); g=Sigmoid(n); y=Mul(n "
     "g)",
     "Conv+"},
    {"x:4,16; w:16,16=?; r:=1.4142135; o:=1; h:=0.5; m=MatMul(x w); d=Div(m r); e=Erf(d); a=Add(e o); p=Mul(m a); "
     "y=Mul(p h)",
     "MatMul+"},
    {"x:4,16; w:16,16=?; s:i64:3=1 4 16; t:=3; c:=0.044715; k:=0.7978846; o:=1; h:=0.5; g=Gemm(x w); m=Reshape(g s); "
     "p=Pow(m t); q=Mul(p c); a=Add(m q); "
     "b=Mul(a k); n=Tanh(b); u=Add(n o); v=Mul(m h); y=Mul(v u)",
     "MatMul+"},
    {"x:4,16; l:i64:1=-1; t:=2; e:=1e-5; g:16=?; m=ReduceMean(x l); d=Sub(x m); p=Pow(d t); v=ReduceMean(p l); a=Add(v "
     "e); r=Sqrt(a); n=Div(d r); s=Mul(n g); y=Add(s g)",
     "LayerNormalization"},
    {"x:1,6,16; mask:6; c:=4; z:=0; " HEADS PROJECT("q", "0,2,1,3") PROJECT("k", "0,2,3,1") PROJECT(
         "v",
         "0,2,1,3") "p=MatMul(q k); d=Div(p c); a=Add(d mask); w=Softmax(a); n=IsNaN(w); g=Where(n z w); y=MatMul(g v)",
     "MatMul+ FusedAttention"},
    {"x:4,5; a=Exp(x); b=Neg(a); c=Transpose(b); s=Shape(c); y=Reshape(c s)", "Map"},
};

START_TEST(fusion_fires) {
    const Model *model = load_text(xml_of(22, fusions[_i].model));
    const Runner *reference = run_seeded(model, (RunOptions){.reference = true}),
                 *fused = run_seeded(model, (RunOptions){0});
    const Runner *low = run_seeded(rewritten(model, "", NULL), (RunOptions){0});
    ck_assert_str_eq(steps_of(fused), fusions[_i].steps);
    ck_assert_str_ne(steps_of(run_seeded(model, (RunOptions){.no_fuse = true})), fusions[_i].steps);
    /* The input's cast comes first, and an output's may be taken in. */
    CONTAINS(steps_of(low), fusions[_i].steps);
    ck_assert(distance(reference, fused) < FP32_ERROR && distance(reference, low) < FUSED_BF16_ERROR);
}

#define SCORES "q:2,4,4; k:2,4,4; v:2,4,4; p=MatMul(q k); "

/* Patterns at the edge of a fusion, which must keep their answer whether or not it fires. */
static const struct {
    const char *name, *model;
} near_misses[] = {
    {"a mask that hides where it is true",
     SCORES "m:bool:4=1 0 0 1; l:=-9; h=Where(m l p); w=Softmax(h); y=MatMul(w v)"},
    {"a softmax over the queries", SCORES "w=Softmax(p) axis='1'; y=MatMul(w v)"},
    {"readers with unlike strides",
     "x:1,4,6,6; w:4,4,1,1=?; c=Conv(x w); y=Conv(c w) strides='2,2'; z=Conv(c w) strides='3,3'; >y; >z"},
    {"projections of unlike types", "x:2,4; u:4,4=?; w:4,4=?; a=MatMul(x u); b=MatMul(x w); n=Cast(a) to='16'; "
                                    "t=Transpose(n); z=Transpose(b); f=Cast(t) to='1'; y=Add(f z)"},
    {"a product that is subtracted", "x:4,16; w:16,16=?; c:16=?; m=MatMul(x w); y=Sub(c m)"},
    {"a residual after the activation", "x:4,16; w:16,16=?; m=MatMul(x w); r=Relu(m); y=Add(r x)"},
    {"a residual that is read again",
     "x:4,16; w:16,16=?; s=Softmax(x); m=MatMul(x w); a=Add(m s); t=Softmax(a); y=Mul(t s)"},
    {"a copy of what is then overwritten", "x:4,16; w:16,16=?; a=Softmax(x); t=Transpose(a); p=Softmax(t); m=MatMul(x "
                                           "w); b=Add(m a); u=Transpose(b); q=Softmax(u); y=Add(p q)"},
};

START_TEST(near_misses_keep_their_answer) {
    const Model *model = load_text(xml_of(22, near_misses[_i].model));
    double off = distance(run_seeded(model, (RunOptions){.reference = true}), run_seeded(model, (RunOptions){0}));
    ck_assert_msg(off < FP32_ERROR, "%s: off by %g", near_misses[_i].name, off);
}

static double work_of(const Runner *runner) {
    StepInfos steps = context_steps(runner->context, &arena);
    double work = 0;
    for (int i = 0; i < steps.count; i++) work += steps.items[i]->work;
    return work;
}

/* The end of a stage of ResNet v1, whose next one reads 4 by 5 of its 7 by 9 pixels; unless `r` is an output too. */
START_TEST(strides_move_up) {
    const Model *model = load_text(xml_of(
        22,
        TEXT("x:2,8,7,9; k:8,8,3,3=?; w:8,8,1,1=?; u:8,8,1,1=?; s:8,1,1=?; row:9=?; a=Conv(x k) auto_pad='SAME_LOWER'; "
             "m=Mul(a s); t=Tanh(m); c=Conv(t w); e=Add(c x); f=Add(e row); r=Relu(f); y=Conv(r w) strides='2,2'; "
             "z=Conv(r u) strides='2,2'; >y; >z%s",
             _i ? "; >r" : "")));
    const Runner *reference = run_seeded(model, (RunOptions){.reference = true}),
                 *fused = run_seeded(model, (RunOptions){0}),
                 *low = run_seeded(rewritten(model, "", NULL), (RunOptions){0});
    ck_assert_double_eq(work_of(fused), 2 * 8 * 8 * ((9 + 1) * (_i ? 7 * 9 : 4 * 5) + 2 * 4 * 5));
    ck_assert_double_eq(work_of(low), work_of(fused));
    ck_assert(distance(reference, fused) < FP32_ERROR && distance(reference, low) < FUSED_BF16_ERROR);
}

/* Each level reads the one before twice, so a walk that does not notice takes 2^40 steps. */
START_TEST(shared_operands_are_visited_once) {
    char *text = _i ? "x:1,2,4,4; w:2,2,1,1=?; t0=Conv(x w)" : "x:4,2; s:i64:3=2 2 2; t0=Softmax(x)";
    for (int i = 0; i < 40; i++) text = TEXT("%s; t%d=Max(t%d t%d t%d)", text, i + 1, i, i, i);
    text = TEXT("%s; %s", text, _i ? "y=Conv(t23 w) strides='2,2'" : "r=Reshape(t40 s); y=Relu(r)");
    const Model *model = load_text(xml_of(22, text));
    ck_assert(distance(run_seeded(model, (RunOptions){.reference = true}), run_seeded(model, (RunOptions){0})) <
              FP32_ERROR);
}

START_TEST(duplicates_are_computed_once) {
    const Model *model =
        load_text(xml_of(22, TEXT("x:4,4; v:4,4=1; w:4,4=%d; a=MatMul(x v); b=MatMul(x w); >a; >b", 1 + _i)));
    ck_assert_double_eq(work_of(run_seeded(model, (RunOptions){0})), 64 * (1 + _i));
}

START_TEST(a_long_chain_of_weights_is_right) {
    enum { LENGTH = 300 };
    char *text = "x:1,1; one:1,1=1; w0:1,1=0; s0=Neg(x)";
    for (int i = 1; i <= LENGTH; i++)
        text = TEXT("%s; w%d=Add(w%d one); p%d=MatMul(x w%d); s%d=Add(s%d p%d)", text, i, i - 1, i, i, i, i - 1, i);
    const Runner *runner =
        run_on(load_text(xml_of(22, text)), (RunOptions){0}, &(Tensor){TYPE_F32, SHAPE(1, 1), &(float){1}});
    ck_assert_double_eq(tensor_get(runner->results.items, 0), LENGTH * (LENGTH + 1) / 2.0 - 1);
}

/* Each link subtracts 1, and drops what has become 0. One value from the middle is needed at the end. */
START_TEST(a_long_chain_of_discoveries_is_right) {
    enum { LINKS = 40, SIZE = 43 };
    char *text = "t0:43; one:=1; flat:i64:1=-1";
    for (int i = 0; i < LINKS; i++)
        text = TEXT("%s; d%d=Sub(t%d one); i%d=NonZero(d%d); g%d=Gather(d%d i%d); t%d=Reshape(g%d flat)", text, i, i, i,
                    i, i, i, i, i + 1, i);
    float x[SIZE];
    Tensor input = {TYPE_F32, SHAPE(SIZE), x};
    Runner *runner = NEW(&arena, Runner);
    OK(runner_open(runner, load_text(xml_of(22, TEXT("%s; s=ReduceSum(t7); y=Add(t40 s)", text))), &(RunOptions){0},
                   &error));
    for (int first = 1; first <= 2; first++) {
        for (int i = 0; i < SIZE; i++) x[i] = (float)(first + i);
        OK(context_run(runner->context, &input, &runner->results, &error));
        int left = SIZE + first - 1 - LINKS, middle = SIZE + first - 1 - 7;
        ck_assert_int_eq(shape_count(&runner->results.items->shape), left);
        ck_assert_double_eq(tensor_get(runner->results.items, left - 1), left + middle * (middle + 1) / 2.0);
    }
    /* The halves have plans of their own, beside one for each link. */
    ck_assert_int_gt(context_counts(runner->context).plans_made, 2L * (LINKS + 2));
}

START_TEST(a_long_sum_rounds_once) {
    Runner *runner =
        run_seeded(rewritten(load_text(xml_of(22, "mask:10000; y=ReduceSum(mask)")), "bf16-ops=ReduceSum", NULL),
                   (RunOptions){.no_fuse = true});
    ck_assert_double_eq(tensor_get(runner->results.items, 0), 9984);
}

START_TEST(plans_are_kept_and_share_weights) {
    Runner *runner = run_seeded(
        load_text(
            xml_of(22, "x:N,64; w:64,64=?; a=MatMul(x w); b=Softmax(a); c=MatMul(b w); d=Softmax(c); y=MatMul(d w)")),
        (RunOptions){.threads = 2});
    static const int64_t batches[] = {32, 48, 32, 48};
    int packed = 0;
    for (int i = 0; i < COUNT_OF(batches); i++) {
        OK(context_run(runner->context, &(Tensor){TYPE_F32, SHAPE(batches[i], 64), NEW_ARRAY(&arena, float, 48 * 64)},
                       &runner->results, &error));
        packed = i ? packed : context_counts(runner->context).weights_packed;
    }
    RunCounts counts = context_counts(runner->context);
    ck_assert(counts.plans_made == 3 && counts.weights_packed == packed && packed <= 2);
}

START_TEST(activations_share_one_buffer) {
    char *text = "t0:64,64";
    for (int i = 0; i < 20; i++) text = TEXT("%s; t%d=Softmax(t%d)", text, i + 1, i);
    ck_assert_uint_le(
        context_counts(run_seeded(load_text(xml_of(22, text)), (RunOptions){.threads = 1})->context).buffer_bytes,
        sizeof(float) * 64 * 66);
}

static void *classify(void *model) {
    bf16r_context *context;
    float image[64], first[10], again[10];
    for (int i = 0; i < 64; i++) image[i] = i % 8 == 3 || i % 8 == 4 ? 1.0F : 0.0F;
    bool ok = !bf16r_context_new(model, 1, &context) &&
              !bf16r_set_input(context, "image", BF16R_F32, 4, (int64_t[]){1, 1, 8, 8}, image);
    for (int run = 0; ok && run < 50; run++)
        ok = !bf16r_set_output(context, "probabilities", run ? again : first, sizeof first) && !bf16r_run(context) &&
             first[1] > 0.5 && (!run || again[1] == first[1]);
    ok = ok && bf16r_set_input(context, "image", BF16R_F32, 1, (int64_t[]){64}, image) &&
         !bf16r_set_output(context, "probabilities", first, 4) && bf16r_run(context);
    bf16r_context_free(context);
    return ok ? model : NULL;
}

START_TEST(threads_share_a_model) {
    bf16r_model *source, *model;
    pthread_t threads[4];
    ck_assert(!bf16r_model_load("models/digits.xml", &source) && !bf16r_rewrite(source, NULL, &model));
    bf16r_model_free(source);
    for (int i = 0; i < COUNT_OF(threads); i++) pthread_create(&threads[i], NULL, classify, model);
    for (int i = 0; i < COUNT_OF(threads); i++) {
        void *result;
        pthread_join(threads[i], &result);
        ck_assert_ptr_nonnull(result);
    }
    bf16r_model_free(model);
}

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

void add_runtime_tests(TCase *tests) {
    tcase_add_loop_test(tests, fusion_fires, 0, COUNT_OF(fusions));
    tcase_add_loop_test(tests, near_misses_keep_their_answer, 0, COUNT_OF(near_misses));
    tcase_add_loop_test(tests, strides_move_up, 0, 2);
    tcase_add_loop_test(tests, shared_operands_are_visited_once, 0, 2);
    tcase_add_loop_test(tests, duplicates_are_computed_once, 0, 2);
    tcase_add_test(tests, a_long_chain_of_weights_is_right);
    tcase_add_test(tests, a_long_chain_of_discoveries_is_right);
    tcase_add_test(tests, a_long_sum_rounds_once);
    tcase_add_test(tests, plans_are_kept_and_share_weights);
    tcase_add_test(tests, activations_share_one_buffer);
    tcase_add_test(tests, threads_share_a_model);
    tcase_add_loop_test(tests, onnx_node_tests, 0, ONNX_TEST_GROUPS);
}
