/* What ops and their fusions must give, worked out by hand from ONNX's text. */
#include "base/exact.h"
#include "formats/xml_values.h"
#include "ops/schema.h"
#include "support.h"

#include <stdlib.h>

#define HEAD "q:1,1,2,1=1 1; k:1,1,2,1=1 1; "
#define TWO_53 "9007199254740992"
#define PAST_53 "9007199254740993"
#define U64_MAX "18446744073709551615"

/* `x` is given, so that nothing folds. `y` is the first result. */
static const struct {
    const char *name, *model, *x, *y;
} rows[] = {
    {"ReLU keeps NaN", "x:3; y=Relu(x)", "nan -1 inf", "nan 0 inf"},
    {"Clip keeps NaN", "x:2; l:=0; h:=1; y=Clip(x l h)", "nan 2", "nan 1"},
    {"Exp at its ends", "x:3; y=Exp(x)", "nan -inf 100", "nan 0 inf"},
    {"Gelu of infinity", "x:1; y=Gelu(x)", "inf", "inf"},
    {"a fused ReLU keeps NaN", "x:2,1; w:1,1=1; m=MatMul(x w); y=Relu(m)", "nan -1", "nan 0"},
    {"MaxPool keeps NaN", "x:1,1,4; y=MaxPool(x) kernel_shape='2' strides='2'", "-inf -inf 1 nan", "-inf nan"},
    {"a pool's overhang is no padding",
     "x:1,1,5; y=AveragePool(x) kernel_shape='2' strides='2' ceil_mode='1' count_include_pad='1'", "1", "1 1 1"},
    {"an empty product", "x:2,0; w:0,2=; b:2=3 4; y=Gemm(x w b)", "", "3 4 3 4"},
    {"the author's rounding", "x:2; n=Cast(x) to='16'; w=Cast(n) to='1'; y=Neg(w)", "257 3.2", "-256 -3.203125"},
    {"a shape from data", "x:4; i=NonZero(x); g=Gather(x i); w:2,1=1 10; y=MatMul(g w)", "0 2 0 3", "32"},
    {"f16 weights", "x:2; w:f16:2=0.5 3; c=Cast(w) to='1'; y=Mul(x c)", "4 2", "2 6"},

    {"a zero divisor", "x:1,1; w:1,2=1; c:2=0 2; m=MatMul(x w); y=Div(m c)", "-1", "-inf -0.5"},
    {"a tiny divisor", "x:1,1; w:1,2=0 1; c:=0x1p-130; m=MatMul(x w); y=Div(m c)", "0x1p-128", "0 4"},
    {"rounding by a shift", "x:1,1; w:1,2=3 7; c:=12582912; m=MatMul(x w); a=Add(m c); y=Sub(a c)", "0.4", "1 3"},
    {"an infinite scale", "x:1,2,1,1; w:2,2,1,1=1; b:2=-1; s:2,1,1=inf 2; c=Conv(x w b); y=Mul(c s)", "1", "inf 2"},
    {"an infinite scale, depthwise",
     "x:1,2,3,3; w:2,1,3,3=1 0 0 0 0 0 0 0 0 1 1 1 1 1 1 1 1 1; b:2=-2; s:2,1,1=inf 2; t:2,1,1=5; "
     "c=Conv(x w b) group='2'; m=Mul(c s); y=Sub(m t)",
     "1", "-inf 9"},
    {"a bias, a scale and a shift",
     "x:1,1; w:1,2=1 2; b:2=1 3; s:=4; t:2=10 20; m=MatMul(x w); a=Sub(m b); d=Div(a s); y=Add(d t)", "5", "11 21.75"},
    {"like nodes with unlike constants", "x:1; a:=2; b:=3; p=Mul(x a); q=Mul(x b); y=Sub(q p)", "5", "5"},
    {"like nodes with unlike attributes", "x:1; p=LeakyRelu(x) alpha='2'; q=LeakyRelu(x) alpha='3'; y=Sub(q p)", "-5",
     "-5"},
    {"weights from one constant",
     "x:1,2; w:2,2=1 2 3 4; t=Transpose(w); n=Neg(w); a=MatMul(x w); b=MatMul(a t); y=MatMul(b n)", "1 0", "-38 -54"},

    {"ArgMax finds a NaN", "x:3; y=ArgMax(x)", "1 nan 2", "1"},
    {"SAME_LOWER pads in front", "x:1,1,2; y=MaxPool(x) kernel_shape='2' auto_pad='SAME_LOWER'", "1 2", "1 2"},
    {"Gather along an inner axis", "x:2,2; i:i64:2=1 1; y=Gather(x i) axis='1'", "1 2 3 4", "2 2 4 4"},
    {"int16 keeps its sign", "x:i16:1; y=Cast(x) to='1'", "-2", "-2"},
    {"weights from two results of a node", "x:i64:1; w:i64:1100=5; k:i64:1=1; v i=TopK(w k); a=Mul(x v); y=Add(a i)",
     "2", "10"},
    {"int64 Neg", "x:i64:1; y=Neg(x)", PAST_53, "-" PAST_53},
    {"int64 Abs", "x:i64:1; y=Abs(x)", "-" PAST_53, PAST_53},
    {"int64 ReduceSum", "x:i64:2; y=ReduceSum(x)", TWO_53 " 1", PAST_53},
    {"int64 ReduceMean", "x:i64:2; y=ReduceMean(x)", PAST_53 " 9007199254740994", PAST_53},
    {"int64 ReduceMax", "x:i64:2; y=ReduceMax(x)", TWO_53 " " PAST_53, PAST_53},
    {"int64 ReduceProd", "x:i64:2; y=ReduceProd(x)", "3 3002399751580331", PAST_53},
    {"int64 ArgMax", "x:i64:2; y=ArgMax(x)", TWO_53 " " PAST_53, "1"},
    {"int64 TopK", "x:i64:2; k:i64:1=1; y i=TopK(x k)", TWO_53 " " PAST_53, PAST_53},
    {"int64 CumSum", "x:i64:2; a:i64:=0; y=CumSum(x a)", TWO_53 " 1", TWO_53 " " PAST_53},
    {"int64 Clip", "x:i64:1; l:i64:=0; h:i64:=" TWO_53 "; y=Clip(x l h)", PAST_53, TWO_53},
    {"int64 MatMul", "x:i64:1,2; w:i64:2,1=1; y=MatMul(x w)", TWO_53 " 1", PAST_53},
    {"int64 Range", "x:i64:; e:i64:=9007199254740994; s:i64:=1; y=Range(x e s)", TWO_53, TWO_53 " " PAST_53},
    {"int64 scatter", "x:i64:1; i:i64:1=0; u:i64:1=1; y=ScatterElements(x i u) reduction='add'", TWO_53, PAST_53},
    {"int64 Div wraps", "x:i64:1; m:i64:=-1; y=Div(x m)", "-9223372036854775808", "-9223372036854775808"},
    {"uint64 Greater", "x:u64:1; o:u64:=1; y=Greater(x o)", U64_MAX, "1"},
    {"uint64 Div", "x:u64:1; t:u64:=2; y=Div(x t)", U64_MAX, "9223372036854775807"},
    {"uint64 Mod", "x:u64:1; t:u64:=10; y=Mod(x t)", U64_MAX, "5"},
    {"uint64 ReduceMin", "x:u64:2; y=ReduceMin(x)", U64_MAX, U64_MAX},
    {"uint64 to float", "x:u64:1; y=Cast(x) to='1'", U64_MAX, "0x1p64"},
    {"float to uint64", "x:1; y=Cast(x) to='13'", "0x1.8p63", "13835058055282163712"},
    {"float Mod", "x:3; d:3=3 inf -3; y=Mod(x d)", "-1 2 1", "2 2 -2"},
    {"float Range", "x:; e:=1; s:=0.04; r=Range(x e s); y=Shape(r)", "0", "26"},

    {"align_corners",
     "x:1,1,5; s:3=1 1 0.5; y=Resize(x - s) mode='linear' coordinate_transformation_mode='align_corners'", "0 1 2 3 4",
     "0 4"},
    {"a cubic does not wrap",
     "x:u8:4; s:1=2; r=Resize(x - s) mode='cubic' coordinate_transformation_mode='asymmetric'; i:i64:2=1 5; y=Gather(r "
     "i)",
     "0 0 255 255", "0 255"},
    {"SpaceToDepth by channel", "x:1,2,2,2; y=SpaceToDepth(x) blocksize='2' mode='CRD'", "0 1 2 3 4 5 6 7",
     "0 1 2 3 4 5 6 7"},
    {"cropping past the end", "x:3; p:i64:2=-4 2; v:=7; y=Pad(x p v)", "1 2 3", "7"},
    {"a scattered mean", "x:i32:2; i:i64:2=0 0; u:i32:2=-3 -3; y=ScatterElements(x i u) reduction='mean'", "1 5",
     "-2 5"},
    {"a scattered mean of constants",
     "x:1; d:1=1; i:i64:2=0 0; u:2=2 6; s=ScatterElements(d i u) reduction='mean'; y=Mul(x s)", "1", "3"},
    {"Gemm of a stack", "x:1,2,3; w:2,1=1 10; y=Gemm(x w) transA='1'", "1 2 3 4 5 6", "41 52 63"},

    {"a query that sees no key", "x:1,1,2,1; " HEAD "m:bool:2,2=0 0 0 1; y=Attention(q k x m)", "3 6", "0 6"},
    {"softcap leaves a mask whole", "x:1,1,2,1; " HEAD "m:2,2=-inf 0 0 -inf; y=Attention(q k x m) softcap='1'", "3 6",
     "6 3"},
    {"causality ends at the valid keys", "x:1,1,2,1; " HEAD "n:i64:1=1; y=Attention(q k x - - - n) is_causal='1'",
     "3 6", "0 3"},
    {"a window to the left", "x:1,1,2,1; " HEAD "y=Attention(q k x) left_window_size='0'", "3 6", "4.5 6"},
    {"a window to the right", "x:1,1,2,1; " HEAD "y=Attention(q k x) right_window_size='0'", "3 6", "3 4.5"},
};

static void check_row(int index, RunOptions options) {
    const Model *model = load_text(xml_of(NEWEST_OPSET, rows[index].model));
    Tensor x = {model->graph->inputs.items[0]->type, model->graph->inputs.items[0]->shape, NULL};
    OK(xml_parse_numbers(rows[index].x, &x, &arena, &error));
    const Tensor *y = run_on(model, options, &x)->results.items;

    Strings expected = {0};
    text_split(&arena, rows[index].y, " ", &expected);
    ck_assert_msg(shape_count(&y->shape) == expected.count, "%s: the shape is %s", rows[index].name,
                  shape_text(&y->shape).text);
    for (int i = 0; i < expected.count; i++) {
        Exact got = exact_get(y, i), wanted = strtold(expected.items[i], NULL);
        ck_assert_msg(got == wanted || (isnan(got) && isnan(wanted)), "%s: element %d is %.21Lg", rows[index].name, i,
                      got);
    }
}

START_TEST(gives_what_onnx_says) {
    check_row(_i, (RunOptions){0});
    check_row(_i, (RunOptions){.no_fuse = true});
    check_row(_i, (RunOptions){.onednn_only = true});
}

/* Each of two groups is normalised to -1 and 1, and then scaled and shifted by its own number. */
START_TEST(a_raised_group_norm_holds_for_any_channels) {
    Model *model = load_text(xml_of(18, "x:N,C,1; s:2=2 3; y=GroupNormalization(x s s) num_groups='2' epsilon='0'"));
    OK(model_raise_opset(model, 21, &error));
    const Tensor *y =
        run_on(model, (RunOptions){0}, &(Tensor){TYPE_F32, SHAPE(1, 4, 1), (float[]){1, 3, 9, 5}})->results.items;
    for (int i = 0; i < 4; i++) ck_assert_double_eq_tol(tensor_get(y, i), ((float[]){0, 4, 6, 0})[i], 1e-5);
}

void add_meaning_tests(TCase *tests) {
    tcase_add_test(tests, a_raised_group_norm_holds_for_any_channels);
    tcase_add_loop_test(tests, gives_what_onnx_says, 0, COUNT_OF(rows));
}
