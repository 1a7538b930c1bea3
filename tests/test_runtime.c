/* Plans, their memory, and their sharing. */
#include "bf16rewrite.h"
#include "support.h"

#include <pthread.h>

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

void add_runtime_tests(TCase *tests) {
    tcase_add_test(tests, a_long_chain_of_weights_is_right);
    tcase_add_test(tests, a_long_chain_of_discoveries_is_right);
    tcase_add_test(tests, a_long_sum_rounds_once);
    tcase_add_test(tests, plans_are_kept_and_share_weights);
    tcase_add_test(tests, activations_share_one_buffer);
    tcase_add_test(tests, threads_share_a_model);
}
