/* Work and memory that the runtime saves: keys that masks hide, slices of a batch, and weights that stay narrow. */
#include "kernels/vector/tiles.h"
#include "support.h"

#include <float.h>
#include <math.h>
#include <stdatomic.h>

enum { TOKENS = 400, QUERIES = 0, KEYS, VALUES, MASK };

static _Atomic int64_t weights_computed;

static void count_weights(Matrix scores, int64_t rows, int64_t count, DType type, float *largest, float *sums) {
    weights_computed += rows * count;
    tiles_for_cpu()->exponentiate(scores, rows, count, type, largest, sums);
}

typedef bool Hides(int query, int key);

static bool later(int query, int key) {
    return key > query;
}

static bool far(int query, int key) {
    return key < query - 20 || key > query + 20;
}

static bool padding(int query, int key) {
    (void)query;
    return key >= 100;
}

static bool later_and_some_rows(int query, int key) {
    return key > query || query % 40 == 0;
}

#define OPERANDS "q:1,2,400,8; k:1,2,400,8; v:1,2,400,8; m:400,400; "
#define SCORES OPERANDS "t=Transpose(k) perm='0,1,3,2'; p=MatMul(q t); "
#define ADDED SCORES "a=Add(p m); w=Softmax(a); y=MatMul(w v)"
#define REPLACED(by) SCORES "z:=0; by:=" by "; seen=Equal(m z); a=Where(seen p by); w=Softmax(a); y=MatMul(w v)"

static const struct {
    const char *name, *model;
    Hides *hides;
    float mask;
    int spoiled; /* the operand whose last element is `number`, unless that is 0 */
    float number;
    double most_scored, least_scored; /* shares of all pairs */
} masks[] = {
    {"is_causal", OPERANDS "y=Attention(q k v) is_causal='1'", later, 0, .most_scored = 0.7},
    {"a window", OPERANDS "y=Attention(q k v) left_window_size='20' right_window_size='20'", far, 0,
     .most_scored = 0.45},
    {"a causal mask", ADDED, later, -FLT_MAX / 2, .most_scored = 0.7},
    {"a mask of a window", ADDED, far, -INFINITY, .most_scored = 0.45},
    {"padding", ADDED, padding, -10000, .most_scored = 0.4},
    {"a mask that replaces", REPLACED("-1e9"), later, 1, .most_scored = 0.7},
    {"a mask that replaces by zero", REPLACED("0"), later, 1, .least_scored = 1},
    {"a mild bias", ADDED, later, -30, .least_scored = 1},
    {"rows that are all masked, which give a mean", ADDED, later_and_some_rows, -FLT_MAX / 2, .least_scored = 1},
    {"a hidden key that outweighs its mask", ADDED, padding, -10000, KEYS, 1e6F, .least_scored = 0.5},
    {"a hidden key that is NaN", ADDED, padding, -INFINITY, KEYS, NAN, .least_scored = 0.5},
    {"a hidden value that is infinite", ADDED, padding, -INFINITY, VALUES, INFINITY, .least_scored = 0.5},
    {"a NaN among the hidden", ADDED, padding, -INFINITY, MASK, NAN, .most_scored = 0.5},
};

static void assert_same_nans(const Tensor *expected, const Tensor *actual) {
    int64_t differing = 0;
    for (int64_t i = 0; i < shape_count(&expected->shape); i++)
        differing += isnan(tensor_get(expected, i)) != isnan(tensor_get(actual, i));
    ck_assert_int_eq(differing, 0);
}

START_TEST(hidden_keys_are_skipped_where_that_keeps_the_answer) {
    Random random = {11};
    Tensor inputs[] = {random_tensor(SHAPE(1, 2, TOKENS, 8), &random), random_tensor(SHAPE(1, 2, TOKENS, 8), &random),
                       random_tensor(SHAPE(1, 2, TOKENS, 8), &random), random_tensor(SHAPE(TOKENS, TOKENS), &random)};
    for (int at = 0; at < TOKENS * TOKENS; at++)
        tensor_set(&inputs[MASK], at, masks[_i].hides(at / TOKENS, at % TOKENS) ? masks[_i].mask : 0);
    const Tensor *spoiled = &inputs[masks[_i].spoiled];
    if (masks[_i].number != 0) tensor_set(spoiled, shape_count(&spoiled->shape) - 1, masks[_i].number);

    Tiles counting = *tiles_for_cpu();
    counting.exponentiate = count_weights;
    const Model *source = load_text(xml_of(25, masks[_i].model));
    for (int low = 0; low < 2; low++) {
        const Model *model = low ? rewritten(source, "", NULL) : source;
        weights_computed = 0;
        const Runner *tiled = run_on(model, (RunOptions){.threads = 2, .tiles = &counting}, inputs);
        const double scored = (double)weights_computed / (2 * TOKENS * TOKENS);
        ck_assert_msg(scored > 0 && scored >= masks[_i].least_scored &&
                          scored <= (masks[_i].most_scored ? masks[_i].most_scored : 1),
                      "%s: %g of the pairs are scored", masks[_i].name, scored);

        const Runner *reference = run_on(model, (RunOptions){.reference = true}, inputs);
        assert_same_nans(reference->results.items, tiled->results.items);
        const double off = distance(reference, tiled);
        ck_assert_msg(off <= (low ? FUSED_BF16_ERROR : FP32_ERROR), "%s: off by %g", masks[_i].name, off);
    }
}

static int count_steps(const Runner *runner, const char *op) {
    StepInfos steps = context_steps(runner->context, &arena);
    int count = 0;
    for (int i = 0; i < steps.count; i++)
        count += steps.items[i]->kind == STEP_KERNEL && !strcmp(steps.items[i]->op, op);
    return count;
}

/* Each of the five pictures is 0.8 MB in the wide layers. The chain's entry is read after it too. */
#define PICTURES                                                                                                       \
    "x:5,2,80,80; a:32,2,1,1=?; b:32,32,1,1=?; c:2,32,1,1=?; pixels:i64:2=2 3; e=Softmax(x) axis='1'; w=Conv(e a); "   \
    "r=Relu(w); v=Conv(r b); "

static const struct {
    const char *rest;
    int convolutions;
} batches[] = {
    {"g=ReduceMean(v pixels); s=Mul(v g); t=Add(s r); n=Conv(t c); f=Add(n e); u=Softmax(f) axis='1'; y=Add(u e)", 9},
    {"batch:i64:1=0; g=ReduceMean(v batch); s=Mul(v g); y=Conv(s c)", 3},
    {"each:5,1,1,1=?; s=Mul(v each); y=Conv(s c)", 3},
    {"y=Conv(v c); >y; >r; >v", 3},
};

START_TEST(a_batch_runs_in_slices_unless_its_pictures_meet) {
    const Model *model = load_text(xml_of(22, TEXT(PICTURES "%s", batches[_i].rest)));
    const Runner *sliced = run_seeded(model, (RunOptions){.threads = 2});
    ck_assert_int_eq(count_steps(sliced, "Conv"), batches[_i].convolutions);
    ck_assert(distance(run_seeded(model, (RunOptions){.reference = true}), sliced) <= FP32_ERROR);
}

START_TEST(grouped_and_transposed_weights_stay_in_16_bits) {
    static const char *const layers[] = {"w:64,32,3,3=?; y=Conv(x w) group='2'",
                                         "w:64,64,3,3=?; y=ConvTranspose(x w) strides='2,2'"};
    const Model *model = load_text(xml_of(22, TEXT("x:1,64,6,6; %s", layers[_i])));
    const Runner *low = run_seeded(rewritten(model, "", NULL), (RunOptions){0});
    StepInfos steps = context_steps(low->context, &arena);
    double bytes = 0;
    for (int i = 0; i < steps.count; i++) bytes += steps.items[i]->weight_bytes;
    const double weights = 64 * 9 * (_i ? 64 : 32);
    ck_assert_msg(bytes >= 2 * weights && bytes < 3 * weights, "%g bytes for %g weights", bytes, weights);
    ck_assert(distance(run_seeded(model, (RunOptions){.reference = true}), low) <= FUSED_BF16_ERROR);
}

void add_saving_tests(TCase *tests) {
    tcase_add_loop_test(tests, hidden_keys_are_skipped_where_that_keeps_the_answer, 0, COUNT_OF(masks));
    tcase_add_loop_test(tests, a_batch_runs_in_slices_unless_its_pictures_meet, 0, COUNT_OF(batches));
    tcase_add_loop_test(tests, grouped_and_transposed_weights_stay_in_16_bits, 0, 2);
}
