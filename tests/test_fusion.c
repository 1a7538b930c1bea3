/* Each fusion fires, and what only resembles it keeps its answer. */
#include "support.h"

#define HEADS "s:i64:4=1 6 2 8; "
#define PROJECT(t, order)                                                                                              \
    "w" t ":16,16=?; b" t ":16=?; m" t "=MatMul(x w" t "); a" t "=Add(m" t " b" t "); r" t "=Reshape(a" t " s); " t    \
    "=Transpose(r" t ") perm='" order "'; "

/* `from` is where the negated part starts. */
#define TURNED(from)                                                                                                   \
    "x:2,3,5,8; c:2,1,5,8; s:2,1,5,8; z:i64:1=0; f:i64:1=" from "; e:i64:1=99; ax:i64:1=-1; l=Slice(x z f ax); "       \
    "u=Slice(x f e ax); n=Neg(u); t=Concat(n l) axis='3'; "
#define ROTATED(kept) "a=Mul(" kept " c); b=Mul(t s); y=Add(a b)"

static const struct {
    const char *name, *model, *steps;
} fusions[] = {
    {"bias, residual and Relu",
     "x:1,16,6,6; w:16,16,3,3=?; b:16=?; c=Conv(x w b) pads='1,1,1,1'; a=Add(c x); y=Relu(a)", "Conv+"},
    {"batch norm and SiLU",
     "x:1,16,6,6; w:16,16,1,1=?; s:16=?; v:16=2; c=Conv(x w); n=BatchNormalization(c s s s v); g=Sigmoid(n); y=Mul(n "
     "g)",
     "Conv+"},
    {"GELU by Erf",
     "x:4,16; w:16,16=?; r:=1.4142135; o:=1; h:=0.5; m=MatMul(x w); d=Div(m r); e=Erf(d); a=Add(e o); p=Mul(m a); "
     "y=Mul(p h)",
     "MatMul+"},
    {"GELU by Tanh, behind a Reshape",
     "x:4,16; w:16,16=?; s:i64:3=1 4 16; t:=3; c:=0.044715; k:=0.7978846; o:=1; h:=0.5; g=Gemm(x w); m=Reshape(g s); "
     "p=Pow(m t); q=Mul(p c); a=Add(m q); "
     "b=Mul(a k); n=Tanh(b); u=Add(n o); v=Mul(m h); y=Mul(v u)",
     "MatMul+"},
    {"a norm in single ops",
     "x:4,16; l:i64:1=-1; t:=2; e:=1e-5; g:16=?; m=ReduceMean(x l); d=Sub(x m); p=Pow(d t); v=ReduceMean(p l); a=Add(v "
     "e); r=Sqrt(a); n=Div(d r); s=Mul(n g); y=Add(s g)",
     "LayerNormalization"},
    {"projections and attention",
     "x:1,6,16; mask:6; c:=4; z:=0; " HEADS PROJECT("q", "0,2,1,3") PROJECT("k", "0,2,3,1") PROJECT(
         "v",
         "0,2,1,3") "p=MatMul(q k); d=Div(p c); a=Add(d mask); w=Softmax(a); n=IsNaN(w); g=Where(n z w); y=MatMul(g v)",
     "MatMul+ FusedAttention"},
    {"hard swish by Clip, between scales and shifts",
     "x:1,16,6,6; w:16,16,1,1=?; s:=1.3; t:=0.2; three:=3; z:=0; six:=6; c=Conv(x w); m=Mul(c s); a=Add(m t); u=Add(a "
     "three); "
     "k=Clip(u z six); p=Mul(a k); h=Div(p six); n=Mul(h s); y=Add(n t)",
     "Conv+"},
    {"a mask between reshapes, as shifted windows have",
     "q:6,2,5,4; k:6,2,4,5; v:6,2,5,4; m:1,3,1,5,5=?; five:i64:5=2 3 2 5 5; four:i64:4=6 2 5 5; p=MatMul(q k); "
     "r=Reshape(p five); a=Add(r m); b=Reshape(a four); w=Softmax(b); y=MatMul(w v)",
     "FusedAttention"},
    {"rotary positions, and the signs of their sines", TURNED("4") ROTATED("x"), "Map Map"},
    {"elementwise ops and views", "x:4,5; a=Exp(x); b=Neg(a); c=Transpose(b); s=Shape(c); y=Reshape(c s)", "Map"},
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
    ck_assert_msg(distance(reference, fused) < FP32_ERROR && distance(reference, low) < FUSED_BF16_ERROR, "%s",
                  fusions[_i].name);
}

#define SCORES "q:2,4,4; k:2,4,4; v:2,4,4; p=MatMul(q k); "

/* Patterns at the edge of a fusion, which must keep their answer whether or not it fires. */
static const struct {
    const char *name, *model;
} near_misses[] = {
    {"a mask that hides where it is true",
     SCORES "m:bool:4=1 0 0 1; l:=-9; h=Where(m l p); w=Softmax(h); y=MatMul(w v)"},
    {"scores that come back from a mask in another shape", SCORES
     "m:2,1,4,4=?; four:i64:4=2 1 4 4; other:i64:3=2 2 8; u:2,8,4; r=Reshape(p four); a=Add(r m); b=Reshape(a other); "
     "w=Softmax(b); y=MatMul(w u)"},
    {"a Clip at 5, in place of hard swish",
     "x:4,16; three:=3; z:=0; five:=5; six:=6; u=Add(x three); k=Clip(u z five); p=Mul(x k); y=Div(p six)"},
    {"a shuffle of channels",
     "z:2,5,3,24; x=Transpose(z) perm='0,3,1,2'; c=Concat(x x) axis='1'; five:i64:5=2 2 24 5 3; four:i64:4=2 48 5 3; "
     "r=Reshape(c five); t=Transpose(r) perm='0,2,1,3,4'; s=Reshape(t four); w:8,48,1,1=?; y=Conv(s w)"},
    {"a rotation by unequal parts", TURNED("3") ROTATED("x")},
    {"a rotation that keeps another tensor", TURNED("4") "o=Exp(x); " ROTATED("o")},
    {"a rotation by one angle for a whole head", TURNED("4") "k:5,1; a=Mul(x k); b=Mul(t s); y=Add(a b)"},
    {"a softmax over the queries", SCORES "w=Softmax(p) axis='1'; y=MatMul(w v)"},
    {"readers with unlike strides",
     "x:1,4,6,6; w:4,4,1,1=?; c=Conv(x w); y=Conv(c w) strides='2,2'; z=Conv(c w) strides='3,3'; >y; >z"},
    {"projections of unlike types", "x:2,4; u:4,4=?; w:4,4=?; a=MatMul(x u); b=MatMul(x w); n=Cast(a) to='16'; "
                                    "t=Transpose(n); z=Transpose(b); f=Cast(t) to='1'; y=Add(f z)"},
    {"a product that is subtracted", "x:4,16; w:16,16=?; c:16=?; m=MatMul(x w); y=Sub(c m)"},
    {"a residual after the activation", "x:4,16; w:16,16=?; m=MatMul(x w); r=Relu(m); y=Add(r x)"},
    {"a residual that is read again",
     "x:4,16; w:16,16=?; s=Softmax(x); m=MatMul(x w); a=Add(m s); t=Softmax(a); y=Mul(t s)"},
};

START_TEST(near_misses_keep_their_answer) {
    const Model *model = load_text(xml_of(22, near_misses[_i].model));
    double off = distance(run_seeded(model, (RunOptions){.reference = true}), run_seeded(model, (RunOptions){0}));
    ck_assert_msg(off < FP32_ERROR, "%s: off by %g", near_misses[_i].name, off);
}

/* The Neg takes the place of `a`, so the first transposed copy of that place must not serve again. */
START_TEST(a_copy_of_what_is_overwritten_is_not_reused) {
    const Model *model = load_text(xml_of(22, "x:4,16; s:i64:1=-1; a=Exp(x); t=Transpose(a); p=Reshape(t s); "
                                              "b=Neg(a); u=Transpose(b); q=Reshape(u s); y=Add(p q)"));
    const Tensor *zeros = run_seeded(model, (RunOptions){.no_fuse = true})->results.items;
    for (int i = 0; i < 4 * 16; i++) ck_assert_double_eq(tensor_get(zeros, i), 0);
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

START_TEST(projections_merge_though_only_some_are_rounded) {
    const Model *model = load_text(xml_of(22, "x:2,4; u:4,4=?; w:4,4=?; a=MatMul(x u); b=MatMul(x w); "
                                              "n=Cast(a) to='16'; t=Transpose(n); z=Transpose(b); >t; >z"));
    const Runner *fused = run_seeded(model, (RunOptions){0});
    ck_assert_str_eq(steps_of(fused), "MatMul Map");
    ck_assert(distance(run_seeded(model, (RunOptions){.reference = true}), fused) < FP32_ERROR);
}

START_TEST(duplicates_are_computed_once) {
    const Model *model =
        load_text(xml_of(22, TEXT("x:4,4; v:4,4=1; w:4,4=%d; a=MatMul(x v); b=MatMul(x w); >a; >b", 1 + _i)));
    ck_assert_double_eq(work_of(run_seeded(model, (RunOptions){0})), 64 * (1 + _i));
}

START_TEST(a_gate_is_the_epilogue_of_both_its_products) {
    const Model *model =
        load_text(xml_of(22, "x:4,16; u:16,32=?; v:16,32=?; w:32,16=?; g=MatMul(x u); s=Sigmoid(g); a=Mul(g s); "
                             "p=MatMul(x v); m=Mul(a p); y=MatMul(m w)"));
    const Runner *low = run_seeded(rewritten(model, "", NULL), (RunOptions){.tiles = &tiles_stand_ins});
    CONTAINS(steps_of(low), "MatMul+ MatMul+ MatMul+");
    ck_assert(distance(run_seeded(model, (RunOptions){.reference = true}), low) < FUSED_BF16_ERROR);
}

void add_fusion_tests(TCase *tests) {
    tcase_add_test(tests, a_gate_is_the_epilogue_of_both_its_products);
    tcase_add_loop_test(tests, fusion_fires, 0, COUNT_OF(fusions));
    tcase_add_loop_test(tests, near_misses_keep_their_answer, 0, COUNT_OF(near_misses));
    tcase_add_loop_test(tests, strides_move_up, 0, 2);
    tcase_add_loop_test(tests, shared_operands_are_visited_once, 0, 2);
    tcase_add_test(tests, projections_merge_though_only_some_are_rounded);
    tcase_add_loop_test(tests, duplicates_are_computed_once, 0, 2);
    tcase_add_test(tests, a_copy_of_what_is_overwritten_is_not_reused);
}
