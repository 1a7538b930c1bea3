/* The tiled kernels against the plain loops, over seeded geometries, epilogues and numbers of threads. */
#include "kernels/kernel.h"
#include "support.h"

enum { SEEDS = 60 };

static Random dice;

static int between(int least, int most) {
    return least + (int)random_below(&dice, most - least + 1);
}

#define ONE_OF(...) ((int[]){__VA_ARGS__})[between(0, COUNT_OF(((int[]){__VA_ARGS__})) - 1)]

/* Whole vectors and whole panels, and what lies just beside them. */
static int some_width(void) {
    return ONE_OF(1, 3, 8, 16, 17, 24, 31, 32, 40, 48, 56, 64, 65, 96, 100, 112);
}

/* From `p` to `y`. `channels` and `whole` are the shapes of a vector along the channels, and of `p`. */
static const char *some_epilogue(const char *channels, const char *whole) {
    static const char *const forms[] = {
        "y=Identity(p)",
        "a=Add(p t); y=Relu(a)",
        "m=Mul(p s); a=Add(m t); y=Clip(a low high)",
        "a=Add(t p); e=Add(a r); y=Relu(e)",
        "m=Div(p high); a=Sub(m t); y=Gelu(a)",
        "a=Add(p r); y=HardSwish(a)",
        "g=Sigmoid(p); m=Mul(p g); y=Add(r m)",
        "a=Relu(p); y=Add(a r)",
        "a=Add(p r); e=Relu(a); y=Sub(e t)",
        "m=Mul(p high); a=Add(m t); h=HardSwish(a); n=Mul(h s); e=Add(n low); y=Sub(e t)",
        "a=Add(p t); y=Mul(r a)",
    };
    return TEXT("s:%s=?; t:%s=?; low:=-0.25; high:=1.5; u:%s; r=Tanh(u); %s", channels, channels, whole,
                forms[between(0, COUNT_OF(forms) - 1)]);
}

static bool runs_on(const Runner *runner, const char *implementation) {
    static const char *const tables[] = {"sse2", "avx2", "avx512", "avx512bf16", "neon", "neonbf16"};
    StepInfos steps = context_steps(runner->context, &arena);
    for (int i = 0; i < steps.count; i++)
        for (int j = 0; j < COUNT_OF(tables); j++)
            if (!strcmp(steps.items[i]->implementation, TEXT("%s%s", implementation, tables[j]))) return true;
    return false;
}

/* Behind a cast, 16-bit weights meet fp32 arithmetic, which must then be as exact as ever. */
static void check_narrow_weights(const Model *source, const char *text, int threads) {
    static const char *const policies[] = {"to=fp16 weights-only", "to=bf16 weights-only"};
    for (int i = 0; i < COUNT_OF(policies); i++) {
        const Model *model = rewritten(source, policies[i], NULL);
        const Runner *reference = run_seeded(model, (RunOptions){.reference = true});
        double off =
            fmax(distance(reference, run_seeded(model, (RunOptions){.threads = threads})),
                 distance(reference, run_seeded(model, (RunOptions){.threads = threads, .tiles = &tiles_stand_ins})));
        ck_assert_msg(off <= FP32_ERROR, "%s with %s on %d threads: off by %g", text, policies[i], threads, off);
    }

    const Model *model = rewritten(source, "to=fp16 " ALL_BF16, NULL);
    const Runner *reference = run_seeded(model, (RunOptions){.reference = true});
    double off = fmax(distance(reference, run_seeded(model, (RunOptions){.threads = threads})),
                      distance(reference, run_seeded(model, (RunOptions){.threads = threads, .no_fuse = true})));
    ck_assert_msg(off <= FUSED_BF16_ERROR / 8, "%s in fp16 on %d threads: off by %g", text, threads, off);
}

/* `is_last_resort` says that the tiles are to take it only where they take all that they can. */
static void check_on_tiles(const char *text, const char *implementation, int threads, bool is_last_resort) {
    const Model *source = load_text(xml_of(24, text));
    check_narrow_weights(source, text, threads);
    for (int low = 0; low < 2; low++) {
        const Model *model = low ? rewritten(source, ALL_BF16, NULL) : source;
        const Runner *reference = run_seeded(model, (RunOptions){.reference = true}),
                     *tiled = run_seeded(model, (RunOptions){.threads = threads}),
                     *other = run_seeded(model, (RunOptions){.threads = threads, .onednn_only = true});
        double limit = low ? FUSED_BF16_ERROR : FP32_ERROR;
        ck_assert_msg(distance(reference, tiled) <= limit && distance(reference, other) <= limit,
                      "%s in %s on %d threads: off by %g, on oneDNN by %g", text, low ? "bf16" : "fp32", threads,
                      distance(reference, tiled), distance(reference, other));
        KernelTarget target = kernel_target(threads);
        bool expected = !(low ? target.bf16_on_onednn : target.fp32_on_onednn);
        if (is_last_resort) expected = target.tiles_take_all;
        ck_assert_msg(!expected || runs_on(tiled, implementation), "%s did not run on %s", text, implementation);
        ck_assert(!runs_on(other, implementation));

        const Runner *native = run_seeded(model, (RunOptions){.threads = threads, .tiles = &tiles_stand_ins});
        ck_assert_msg(distance(reference, native) <= limit && runs_on(native, implementation),
                      "%s in %s on the AVX512-BF16 source: off by %g", text, low ? "bf16" : "fp32",
                      distance(reference, native));
        double worst = fmax(worst_element(reference, tiled), worst_element(reference, native));
        ck_assert_msg(worst <= 2 * limit, "%s in %s: one element is off by %g", text, low ? "bf16" : "fp32", worst);
    }
}

static void check_model(const char *text, const char *implementation, int threads) {
    check_on_tiles(text, implementation, threads, false);
}

START_TEST(batches_of_products) {
    dice.state = (uint64_t)_i;
    int batch = between(2, 4), rows = ONE_OF(1, 2, 7, 49), depth = ONE_OF(1, 7, 32, 75), columns = some_width();
    const char *const rights[] = {
        TEXT("w:2,%d,%d,%d=?", batch, depth, columns),
        TEXT("w:2,%d,%d,%d", batch, depth, columns),
        TEXT("v:2,%d,%d,%d; w=Transpose(v) perm='0,1,3,2'", batch, columns, depth),
    };
    const char *left = _i % 2 ? TEXT("x:2,%d,%d,%d", batch, rows, depth)
                              : TEXT("z:2,%d,%d,%d; x=Transpose(z) perm='0,2,1,3'", rows, batch, depth);
    check_on_tiles(TEXT("%s; %s; p=MatMul(x w); %s", left, rights[_i % 3],
                        some_epilogue(TEXT("%d", columns), TEXT("2,%d,%d,%d", batch, rows, columns))),
                   "tiles:", between(1, 5), true);
}

START_TEST(matrix_products) {
    dice.state = (uint64_t)_i;
    int batch = between(1, 2), rows = ONE_OF(1, 2, 5, 7, 13, 49, 70), depth = ONE_OF(1, 2, 7, 32, 75),
        columns = some_width();
    const char *left = _i % 3 ? TEXT("x:%d,%d,%d", batch, rows, depth)
                              : TEXT("z:%d,%d,%d; o x=Split(z) axis='2' num_outputs='2'", batch, rows, 2 * depth);
    const char *right = _i % 2 ? TEXT("w:%d,%d=?", depth, columns) : TEXT("v:%d,%d=?; w=Transpose(v)", columns, depth);
    check_model(TEXT("%s; %s; p=MatMul(x w); %s", left, right,
                     some_epilogue(TEXT("%d", columns), TEXT("%d,%d,%d", batch, rows, columns))),
                "tiles:", between(1, 5));
}

typedef struct {
    int in, size, stride, dilation, before, after;
} Axis;

static int size_after(Axis axis) {
    return (axis.in + axis.before + axis.after - (axis.size - 1) * axis.dilation - 1) / axis.stride + 1;
}

/* From `x` to `y`. */
static const char *convolution(int batch, int from, int to, int groups, Axis down, Axis along) {
    return TEXT("w:%d,%d,%d,%d=?; b:%d=?; p=Conv(x w%s) group='%d' strides='%d,%d' dilations='%d,%d' "
                "pads='%d,%d,%d,%d'; %s",
                to, from / groups, down.size, along.size, to, between(0, 1) ? " b" : "", groups, down.stride,
                along.stride, down.dilation, along.dilation, down.before, along.before, down.after, along.after,
                some_epilogue(TEXT("%d,1,1", to), TEXT("%d,%d,%d,%d", batch, to, size_after(down), size_after(along))));
}

static Axis some_axis(int size, int most_stride, int most_dilation) {
    Axis axis = {0, size, between(1, most_stride), between(1, most_dilation), ONE_OF(0, 0, 1, 2), ONE_OF(0, 0, 1)};
    axis.in = (size - 1) * axis.dilation + between(1, 11);
    return axis;
}

START_TEST(grouped_convolutions) {
    dice.state = (uint64_t)_i;
    int batch = between(1, 2), groups = between(2, 4), from = groups * ONE_OF(1, 2, 4, 8, 17), largest = _i % 2 ? 3 : 1;
    int to = groups * ONE_OF(2, 4, 16, 24, 65);
    Axis down = some_axis(between(1, largest), 2, 1), along = some_axis(between(1, largest), 2, 1 + _i % 5 / 4);
    if (_i % 4 == 0) down = along = (Axis){between(1, 9), 1, 1, 1};
    check_on_tiles(
        TEXT("x:%d,%d,%d,%d; %s", batch, from, down.in, along.in, convolution(batch, from, to, groups, down, along)),
        "tiles:", between(1, 5), true);
}

START_TEST(convolutions) {
    dice.state = (uint64_t)_i;
    int batch = between(1, 3), from = _i % 2 ? between(1, 7) : some_width(), largest = _i % 2 ? 4 : 1;
    Axis down = some_axis(between(1, largest), 2, 1 + _i % 3 / 2),
         along = some_axis(between(1, largest), 3, 1 + _i % 5 / 4);
    const char *x = _i % 4 / 2 ? TEXT("x:%d,%d,%d,%d", batch, from, down.in, along.in)
                               : TEXT("z:%d,%d,%d,%d; x=Transpose(z) perm='0,3,1,2'", batch, down.in, along.in, from);
    check_model(TEXT("%s; %s", x, convolution(batch, from, some_width(), 1, down, along)), "tiles:", between(1, 5));
}

START_TEST(one_weight_serves_both_layouts) {
    check_model("x:1,3,6,6; z:1,6,6,3; t=Transpose(z) perm='0,3,1,2'; w:8,3,2,2=?; a=Conv(x w); b=Conv(t w); >a; >b",
                "tiles:", 1);
}

START_TEST(depthwise_convolutions) {
    dice.state = (uint64_t)_i;
    int batch = between(1, 2), width = some_width(), channels = MAX(width, 2);
    Axis down = some_axis(ONE_OF(1, 3, 3, 5, 7), 3, 1 + _i % 7 / 6),
         along = some_axis(ONE_OF(1, 2, 3, 3, 5, 5, 7), 2 + _i % 4 / 3, 1 + _i % 5 / 4);
    along.in += _i % 6 ? 0 : 60;
    check_model(TEXT("x:%d,%d,%d,%d; %s", batch, channels, down.in, along.in,
                     convolution(batch, channels, channels, channels, down, along)),
                "depthwise:", between(1, 5));
}

START_TEST(a_depthwise_convolution_takes_in_its_feeder) {
    int batch = 1 + _i % 2, threads = 1 + _i / 2, channels = _i % 3 ? 64 : 67, stride = 1 + _i % 4 / 2;
    int height = 41 * threads / batch + 1, width = 29, size = _i % 3 == 2 ? 5 : 3;
    check_model(TEXT("z:%d,3,%d,%d; e:%d,3,1,1=?; f:%d=?; c=Conv(z e f); x=Relu(c); w:%d,1,%d,%d=?; "
                     "d=Conv(x w) group='%d' strides='%d,%d' pads='1,1,1,1'; y=Tanh(d)",
                     batch, height, width, channels, channels, channels, size, size, channels, stride, stride),
                "tiles+depthwise:", threads);
}

/* The last has a gate for each pixel, which stays a step. */
START_TEST(a_pointwise_convolution_takes_in_the_gates_of_its_channels) {
    static const char *const gates[] = {"3,37,1,1", "3,64,1,1", "3,64,5,1"};
    const int channels = _i ? 64 : 37;
    check_model(TEXT("z:3,5,7,%d; x=Transpose(z) perm='0,3,1,2'; g:%s; m=Mul(%s); w:24,%d,1,1=?; y=Conv(m w)", channels,
                     gates[_i], _i ? "x g" : "g x", channels),
                _i < 2 ? "gate+tiles:" : "tiles:", 2);
}

START_TEST(a_depthwise_line_is_shared_by_the_threads) {
    check_model("x:1,40,300; w:40,1,5=?; b:40=?; y=Conv(x w b) group='40' pads='2,2'", "depthwise:", 3);
}

START_TEST(a_pointwise_convolution_reads_some_channels_where_they_lie) {
    check_model(TEXT("z:2,5,6,42; t=Transpose(z) perm='0,3,1,2'; o x=Split(t) axis='1' num_outputs='2'; w:16,21,1,1=?; "
                     "y=Conv(x w) strides='%d,1'",
                     1 + _i),
                "tiles:", 2);
}

START_TEST(attention) {
    dice.state = (uint64_t)_i;
    int batch = between(1, 2), heads = between(1, 3), group = ONE_OF(1, 1, 2, 4), queries = ONE_OF(1, 1, 3, 6, 49, 100),
        keys = ONE_OF(2, 16, 33, 64, 100, 530), depth = ONE_OF(2, 7, 32), width = ONE_OF(2, 5, 32, 64);
    const char *masks[] = {"", "", TEXT("m:%d,1,1,%d; ", batch, keys), TEXT("m:%d,%d; ", queries, keys)},
               *mask = masks[_i % 4];
    check_model(TEXT("q:%d,%d,%d; k:%d,%d,%d; v:%d,%d,%d; %sy=Attention(q k v%s) q_num_heads='%d' kv_num_heads='%d' "
                     "is_causal='%d'",
                     batch, queries, group * heads * depth, batch, keys, heads * depth, batch, keys, heads * width,
                     mask, *mask ? " m" : "", group * heads, heads, _i % 4 == 1),
                queries > 4 ? "attention:" : "decoding:", between(1, 5));
}

void add_tile_tests(TCase *tests) {
    tcase_add_loop_test(tests, matrix_products, 0, SEEDS);
    tcase_add_loop_test(tests, convolutions, 0, SEEDS);
    tcase_add_loop_test(tests, batches_of_products, 0, SEEDS / 3);
    tcase_add_loop_test(tests, grouped_convolutions, 0, SEEDS / 3);
    tcase_add_test(tests, one_weight_serves_both_layouts);
    tcase_add_loop_test(tests, depthwise_convolutions, 0, SEEDS);
    tcase_add_loop_test(tests, a_depthwise_convolution_takes_in_its_feeder, 0, 6);
    tcase_add_loop_test(tests, a_pointwise_convolution_takes_in_the_gates_of_its_channels, 0, 3);
    tcase_add_test(tests, a_depthwise_line_is_shared_by_the_threads);
    tcase_add_loop_test(tests, a_pointwise_convolution_reads_some_channels_where_they_lie, 0, 2);
    tcase_add_loop_test(tests, attention, 0, SEEDS);
}
