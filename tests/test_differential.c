/* Seeded chains of what fuses into a product, with special values in inputs and constants: fused against unfused.
 * The numbers are small multiples of a power of two, so sums are exact in any order, and each element can be compared.
 */
#include "kernels/cpu.h"
#include "support.h"

static const char *pick(Random *random, const char *choices) {
    Strings words = {0};
    text_split(&arena, choices, " ", &words);
    return words.items[random_below(random, words.count)];
}

static const char *numbers(Random *random, int count, bool special) {
    Strings items = {0};
    for (int i = 0; i < count; i++)
        PUSH(&arena, items,
             special && !random_below(random, 8) ? pick(random, "0 inf -inf nan 12582912 -12582912")
                                                 : pick(random, "1 -1 2 -2 0.5 -0.25"));
    return text_join(&arena, &items, " ");
}

/* Each gives t0, with CHANNELS of them along the axis that `vector` runs along. */
enum { CHANNELS = 16 };
static const struct {
    const char *input, *weights, *product, *vector;
    int weight_count;
} products[] = {
    {"5,4", "4,16", "MatMul(x w)", "16", 64},
    {"1,4", "4,16", "Gemm(x w b)", "16", 64},
    {"1,4,3,3", "16,4,1,1", "Conv(x w b)", "16,1,1", 64},
    {"1,16,5,5", "16,1,3,3", "Conv(x w b) group='16' pads='1,1,1,1'", "16,1,1", 144},
};

static const char *random_model(Random *random, int kind) {
    char *text = TEXT("x:%s; w:%s=%s; b:16=%s; t0=%s", products[kind].input, products[kind].weights,
                      numbers(random, products[kind].weight_count, false), numbers(random, CHANNELS, true),
                      products[kind].product);
    for (int i = 0, length = 1 + (int)random_below(random, 4); i < length; i++) {
        bool scalar = random_below(random, 2);
        if (!random_below(random, 4))
            text = TEXT("%s; t%d=%s(t%d)", text, i + 1, pick(random, "Relu Neg LeakyRelu"), i);
        else
            text = TEXT("%s; c%d:%s=%s; t%d=%s(t%d c%d)", text, i, scalar ? "" : products[kind].vector,
                        numbers(random, scalar ? 1 : CHANNELS, true), i + 1, pick(random, "Add Sub Mul Div"), i, i);
    }
    return text;
}

static bool agree(double a, double b) {
    return a == b || (isnan(a) && isnan(b)) || (isfinite(b) && fabs(a - b) <= FP32_ERROR * (1 + fabs(b)));
}

START_TEST(fusion_keeps_the_answer) {
    enum { MODELS = 60 };
    static const float inputs[] = {NAN, INFINITY, -INFINITY, 0, 1, -1, 0.5F, 3};
    Random random = {(uint64_t)_i};
    int fired = 0;
    for (int round = 0; round < MODELS; round++) {
        const char *text = random_model(&random, _i);
        const Model *model = load_text(xml_of(22, text));
        Tensor x = random_tensor(model->graph->inputs.items[0]->shape, &random);
        for (int64_t i = 0; i < shape_count(&x.shape); i++)
            tensor_set(&x, i,
                       inputs[random_below(&random, 10) ? 3 + random_below(&random, 5) : random_below(&random, 3)]);

        const Tensor *plain = run_on(model, (RunOptions){.no_fuse = true}, &x)->results.items;
        const Runner *fused = run_on(model, (RunOptions){.onednn_only = round % 2}, &x);
        fired += strchr(steps_of(fused), '+') != NULL;
        for (int64_t i = 0; i < shape_count(&plain->shape); i++)
            ck_assert_msg(agree(tensor_get(fused->results.items, i), tensor_get(plain, i)), "%g and not %g in %s",
                          tensor_get(fused->results.items, i), tensor_get(plain, i), text);
    }
    /* oneDNN's reference loops are given no epilogue, so there only the rounds on the tiles can fuse. */
    ck_assert_int_gt(fired, cpu_onednn_is_slow() ? MODELS / 6 : MODELS / 2);
}

void add_differential_tests(TCase *tests) {
    tcase_add_loop_test(tests, fusion_keeps_the_answer, 0, COUNT_OF(products));
}
