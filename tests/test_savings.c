/* Work and memory that the runtime saves: keys that masks hide, slices of a batch, and weights that stay narrow. */
#include "kernels/kernel.h"
#include "kernels/vector/tiles.h"
#include "support.h"

#include <float.h>
#include <math.h>
#include <stdatomic.h>

enum { TOKENS = 400, QUERIES = 0, KEYS, VALUES, MASK };

static _Atomic int64_t weights_computed;

static void count_weights(Matrix scores, int64_t rows, int64_t count, DType type, float *largest, float *sums) {
    weights_computed += rows * count;
    kernel_target(1).tiles->exponentiate(scores, rows, count, type, largest, sums);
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

    Tiles counting = *kernel_target(1).tiles;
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

#define SIZES "s=Shape(q); two:i64:=2; n=Gather(s two); both:i64:2=2 2; square=Gather(s both); "
#define INDICES SIZES "z:i64:=0; one:i64:=1; r=Range(z n one); down:i64:1=1; c=Unsqueeze(r down); "

#define CAUSAL_AND_PADDING                                                                                             \
    INDICES "h=LessOrEqual(r c); last:i64:1=3; k=ReduceSum(q last) keepdims='0'; g=ReduceMax(k down); zero:=0; "       \
            "u=Greater(g zero); b=And(h u); low:=-1e9; "

/* From `p` to `a`. */
static const struct {
    const char *name, *masking;
    bool is_square;
} computed_masks[] = {
    {"a triangle of ones", SIZES
     "o:=1; e=Expand(o square); l=Trilu(e) upper='0'; z:=0; h=Equal(l z); low:=-inf; m=Where(h low z); a=Add(p m)"},
    {"a window between two triangles",
     SIZES "e=ConstantOfShape(square); o:=1; f=Add(e o); l=Trilu(f) upper='0'; by:i64:=-70; u=Trilu(l by); d=Sub(u o); "
           "big:=1e9; m=Mul(d big); a=Add(p m)"},
    {"indices that are compared", INDICES "ahead:i64:=3; e=Add(c ahead); h=Less(e r); low:=-1e4; a=Where(h low p)"},
    {"a slope for each head",
     INDICES "d=Sub(r c); f=Cast(d) to='1'; g=Abs(f); slopes:2,1,1=-0.5 -0.01; m=Mul(g slopes); a=Add(p m)"},
    {"padding",
     SIZES "last:i64:1=3; k=ReduceSum(q last) keepdims='0'; at:i64:1=2; u=Unsqueeze(k at); e=Expand(u square); z:=0; "
           "h=Less(e z); low:=-1e9; m=Where(h low z); a=Add(p m)"},
    {"causality and padding", CAUSAL_AND_PADDING "v=Unsqueeze(b down); m=Where(v zero low); a=Add(p m)"},
    {"those, repeated and cut",
     CAUSAL_AND_PADDING "three:i64:3=1 2 2; all=Gather(s three); e=Expand(b all); from:i64:1=0; at:i64:1=2; "
                        "to=Gather(s at); v=Slice(e from to at); m=Where(v zero low); a=Add(p m)"},
    {"those, favoured and not hidden", CAUSAL_AND_PADDING "high:=2; m=Where(b zero high); a=Add(p m)", true},
    {"indices that count by two", INDICES "end=Add(n n); e=Range(z end two); h=Less(c e); low:=-1e4; a=Where(h low p)",
     true},
    {"indices that are added", INDICES "d=Add(r c); h=Greater(d n); low:=-1e4; a=Where(h low p)", true},
};

static bool makes_square(const Runner *runner, int64_t tokens) {
    StepInfos steps = context_steps(runner->context, &arena);
    for (int i = 0; i < steps.count; i++)
        if (shape_count(&steps.items[i]->shape) >= tokens * tokens) return true;
    return false;
}

/* The lengths are beyond what is folded. From the second on, the mask is made by steps, and from the third, rebound. */
START_TEST(a_computed_mask_needs_no_square) {
    const Model *model = load_text(
        xml_of(22, TEXT("q:1,2,N,4; t=Transpose(q) perm='0,1,3,2'; p=MatMul(q t); %s; w=Softmax(a); y=MatMul(w q)",
                        computed_masks[_i].masking)));
    Runner runner;
    Random random = {4};
    OK(runner_open(&runner, model, &(RunOptions){.threads = 2}, &error));
    for (int tokens = 1030; tokens < 1033; tokens++) {
        const Tensor q = random_tensor(SHAPE(1, 2, tokens, 4), &random);
        OK(context_run(runner.context, &q, &runner.results, &error));
        const double off = distance(run_on(model, (RunOptions){.no_fuse = true}, &q), &runner);
        ck_assert_msg(off <= FP32_ERROR, "%s: off by %g", computed_masks[_i].name, off);
        ck_assert_msg(tokens == 1030 || makes_square(&runner, tokens) == computed_masks[_i].is_square, "%s: %s",
                      computed_masks[_i].name, steps_of(&runner));
    }
    ck_assert_int_eq(context_counts(runner.context).plans_rebound, 1);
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

START_TEST(a_table_stays_in_16_bits_if_that_loses_nothing) {
    const char *text = TEXT("i:i64:3; t:40000,32=%s; w:32,32=?; g=Gather(t i); y=MatMul(g w)", _i ? "?" : "0.5");
    write_text("table.xml", xml_of(22, text));
    succeed("$B convert $T/table.xml -o $T/table.onnx");
    const Outcome done = shell("$B run $T/table.onnx --amp --seed 1 -o $T/y.npz --dump-plan=fuse");
    CONTAINS(TEXT("%s%s", done.out, done.err), _i ? "Gather(f32[40000,32]" : "Gather(bf16[40000,32]");
}

void add_saving_tests(TCase *tests) {
    tcase_add_loop_test(tests, hidden_keys_are_skipped_where_that_keeps_the_answer, 0, COUNT_OF(masks));
    tcase_add_loop_test(tests, a_computed_mask_needs_no_square, 0, COUNT_OF(computed_masks));
    tcase_add_loop_test(tests, a_table_stays_in_16_bits_if_that_loses_nothing, 0, 2);
    tcase_add_loop_test(tests, a_batch_runs_in_slices_unless_its_pictures_meet, 0, COUNT_OF(batches));
    tcase_add_loop_test(tests, grouped_and_transposed_weights_stay_in_16_bits, 0, 2);
}
