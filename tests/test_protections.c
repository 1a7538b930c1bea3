/* Each hazard is kept in fp32 for its stated reason, --no-protect lifts that, and a harmless look-alike is demoted. */
#include "support.h"

#define DENSE "w:8,8=?; "
#define TWICE(a, b, c) b "=Add(" a " u); " c "=Mul(" b " keep); "
#define EIGHT_UPDATES(a, t)                                                                                            \
    TWICE(a, t "1", t "2") TWICE(t "2", t "3", t "4") TWICE(t "4", t "5", t "6") TWICE(t "6", t "7", t "8")
#define STREAM "x:4,8; keep:=0.984375; " DENSE "u=MatMul(x w); " EIGHT_UPDATES("u", "a")
#define TWO_PRODUCTS "x:8,8; " DENSE "m=MatMul(x w); p=MatMul(m w); "
#define LENGTH TWO_PRODUCTS "t=ReduceMax(p) keepdims='0'; zero:i64:=0; one:i64:=1; "
#define SPEAKS                                                                                                         \
    "r=Range(zero n one); f=Cast(r) to='1'; a:i64:1=1; u=Unsqueeze(f a); row:8=1; h=Add(u row); y=MatMul(h w)"
#define AFTER_CONV "v:8,8,1,1=?; y=Conv(p v)"
#define SPECTRUM "x:1,1,64; f:8,1,16=?; p=Conv(x f) strides='6'; "

/* The node under test is named p. */
static const struct {
    const char *protection, *hazard, *harmless;
} cases[] = {
    {"thin", "x:1,4,6,6; k:8,4,3,3=?; p=Conv(x k); " AFTER_CONV, "x:1,5,6,6; k:8,5,3,3=?; p=Conv(x k); " AFTER_CONV},
    {"thin", "x:1,8,6,6; k:8,1,3,3=?; p=Conv(x k) group='8'; " AFTER_CONV,
     "x:1,8,6,6; k:8,1,3,3=?; p=Conv(x k) group='8'"},
    {"thin", "x:1,1,640; k:8,1,640=?; v:8,8,1=?; p=Conv(x k); y=Conv(p v)",
     "x:1,1,641; k:8,1,641=?; v:8,8,1=?; p=Conv(x k); y=Conv(p v)"},
    {"thin", "x:1,512,5; k:512,1,5=1; v:8,512,1=1; p=Conv(x k) group='512'; y=Conv(p v)",
     "x:1,513,5; k:513,1,5=1; v:8,513,1=1; p=Conv(x k) group='513'; y=Conv(p v)"},
    {"parameter", "x:4,8; b:8=0.3; " DENSE "m=MatMul(x w); p=Add(m b); y=MatMul(p w)",
     "x:4,8; b:8=0.25; " DENSE "m=MatMul(x w); p=Add(m b); y=MatMul(p w)"},
    {"parameter", "x:4,8; s:8=0.3; " DENSE "p=Mul(w s); y=MatMul(x p)",
     "x:4,8; " DENSE "p=Transpose(w); y=MatMul(x p)"},
    {"residual",
     "x:4,8; s:8=1; " DENSE "a=MatMul(x w); b=MatMul(a w); p=Add(a b); n=LayerNormalization(p s); y=MatMul(n w)",
     "x:4,8; " DENSE "a=MatMul(x w); b=MatMul(a w); p=Add(a b); y=MatMul(p w)"},
    {"length", LENGTH "c=Ceil(t); n=Cast(c) to='7'; " SPEAKS,
     LENGTH "s=Size(p); n=Div(s one); c=Exp(t); " SPEAKS "; >y; >c"},
    {"difference", "x:8,1; " DENSE "t=Transpose(x); p=Sub(x t); y=MatMul(p w)",
     "x:8,8; " DENSE "m=MatMul(x w); t=Transpose(m); p=Sub(m t); y=MatMul(p w)"},
    {"state", STREAM EIGHT_UPDATES("a8", "b") "p=Add(b8 u); y=MatMul(p w)", STREAM "p=Add(a8 u); y=MatMul(p w)"},
    {"state", "x:4,8; h:4,8; " DENSE "m=MatMul(x w); p=Mul(h m); y=MatMul(p w); >y; >p",
     "x:4,8; h:4,8; " DENSE "m=MatMul(x w); p=Mul(h m); y=MatMul(p w)"},
    {"spectrum", SPECTRUM "s=Mul(p p); y=Log(s)", SPECTRUM "r=Relu(p); s=Mul(r r); y=Log(s)"},
    {"geometry", "x:4,3; r:3,8=?; " DENSE "p=MatMul(x r); y=MatMul(p w)",
     "x:4,5; r:5,8=?; " DENSE "p=MatMul(x r); y=MatMul(p w)"},
    {"geometry", "x:N,3; r:N,3,8; " DENSE "p=MatMul(x r); y=MatMul(p w)",
     "x:N,8; a:N,N; " DENSE "m=MatMul(x w); p=MatMul(a m); y=MatMul(p w)"},
    {"geometry", "x:4,4; r:4,8=?; " DENSE "p=MatMul(x r); y=MatMul(p w)",
     "x:4,5; r:5,8=?; " DENSE "p=MatMul(x r); y=MatMul(p w)"},
    /* The signal is 0.25 * sqrt(16), and is dwarfed from 16 on. */
    {"offset", "x:4,16; b:16=16.1; v:16,16=0.25; m=MatMul(x v); p=Gemm(m v b); y=MatMul(m v); >p; >y",
     "x:4,16; b:16=15.9; v:16,16=0.25; m=MatMul(x v); p=Gemm(m v b); y=MatMul(m v); >p; >y"},
    {"offset", "x:4,16; b:16=4.1; v:16,16=0.01; m=MatMul(x v); p=Gemm(m v b); y=MatMul(m v); >p; >y",
     "x:4,16; b:16=3.9; v:16,16=0.01; m=MatMul(x v); p=Gemm(m v b); y=MatMul(m v); >p; >y"},
    {"state", STREAM EIGHT_UPDATES("a8", "b") "p=Add(b8 u); y=MatMul(p w)",
     STREAM EIGHT_UPDATES("a8", "b") "p=Neg(b8); y=MatMul(p w)"},
    {"choice", "x:4,8; v:8,16384=1; e:16384,8=1; p=MatMul(x v); i=ArgMax(p) axis='1' keepdims='0'; y=Gather(e i)",
     "x:4,8; v:8,16385=1; e:16385,8=1; p=MatMul(x v); i=ArgMax(p) axis='1' keepdims='0'; y=Gather(e i)"},
    {"range", "x:4,8; k:4,8; low:=-3.3962e38; " DENSE "b=Mul(k low); p=Gemm(x w b); y=Softmax(p)",
     "x:4,8; k:4,8; low:=-3.3961e38; " DENSE "b=Mul(k low); p=Gemm(x w b); y=Softmax(p)"},
    {"choice", "x:4,8; " DENSE "p=MatMul(x w); i=ArgMax(p) axis='1' keepdims='0'; y=Gather(w i)",
     "x:4,8; " DENSE "p=MatMul(x w); y=ArgMax(p) axis='1'"},
    {"offset", "x:4,8; b:8=40; " DENSE "m=MatMul(x w); p=Gemm(m w b); y=MatMul(m w); >p; >y",
     "x:4,8; b:8=2; " DENSE "m=MatMul(x w); p=Gemm(m w b); y=MatMul(m w); >p; >y"},
    {"offset", "x:4,8; b:8=900; " DENSE "p=MatMul(x w); a=Add(p b); y=MatMul(a w)",
     "x:4,8; b:8=0.5; " DENSE "p=MatMul(x w); a=Add(p b); y=MatMul(a w)"},
    {"angle", "x:4,8; " DENSE "p=MatMul(x w); s=Sin(p); y=MatMul(s w)",
     "x:4,8; " DENSE "m=MatMul(x w); p=MatMul(m w); s=Sin(p); y=MatMul(s w)"},
    {"range", "x:4,8; k:4,8; low:=-3.4028234e38; " DENSE "b=Mul(k low); p=Gemm(x w b); y=Softmax(p)",
     "x:4,8; k:4,8; low:=-1e4; " DENSE "b=Mul(k low); p=Gemm(x w b); y=Softmax(p)"},
    {"tail", "x:4,8; " DENSE "m=MatMul(x w); p=Sigmoid(m); y=MatMul(p w); >y; >p",
     "x:4,8; " DENSE "m=MatMul(x w); p=Sigmoid(m); y=MatMul(p w)"},
    {"quantized", "q:u8:4,8; s:=0.1; " DENSE "d=DequantizeLinear(q s); p=MatMul(d w); y=QuantizeLinear(p s)",
     "q:u8:4,8; s:=0.1; " DENSE "d=DequantizeLinear(q s); p=MatMul(d w)"},
    {"index", "k:i64:4,8; h:=0.5; " DENSE "f=Cast(k) to='1'; p=MatMul(f w); y=Greater(p h)",
     "x:4,8; k:i64:4,8; h:=0.5; " DENSE "f=Cast(k) to='1'; a=Mul(x f); p=MatMul(a w); y=Greater(p h)"},
};

static const Decision *decision_for_p(const char *model, const char *options) {
    Rewrite *rewrite = NEW(&arena, Rewrite);
    rewritten(load_text(xml_of(22, model)), options, rewrite);
    const Decision *decision = rewrite->decisions.items;
    while (strcmp(decision->label, "p") != 0) decision++;
    return decision;
}

START_TEST(protection) {
    const char *name = cases[_i].protection;
    const Decision *kept = decision_for_p(cases[_i].hazard, "");
    CONTAINS(kept->reason, TEXT("%s protection: ", name));
    ck_assert_int_eq(kept->precision, PRECISION_FP32);

    const Decision *lifted = decision_for_p(cases[_i].hazard, TEXT("no-protect=%s", name));
    ck_assert_msg(!strstr(lifted->reason, TEXT("%s protection", name)), "%s is not lifted", name);
    const Decision *harmless = decision_for_p(cases[_i].harmless, "");
    ck_assert_msg(harmless->precision == PRECISION_LOW, "beside %s: %s", name, harmless->reason);
}

START_TEST(a_large_table_is_stored_in_bf16) {
    ck_assert_int_eq(decision_for_p("i:i64:4; t:64,64=1; p=Gather(t i); n=Exp(p); y=MatMul(n t)", "")->precision,
                     PRECISION_FP32);

    write_text("m.xml", xml_of(22, "i:i64:4; t:4096,64=0.3; w:64,64=1; p=Gather(t i); n=Exp(p); y=MatMul(n w)"));
    CONTAINS(succeed("$B $T/m.xml -o $T/o.onnx"), "1.1 MB -> 532.5 kB");
    CONTAINS(succeed("$B $T/m.xml -o $T/o.onnx --fp32-ops Gather"),
             "1.0 MB of fp32 in weight \"t\"; it stays for this: --fp32-ops");
    /* The table is rounded after the lookup where it is not written first, which must come to the same. */
    succeed("$B $T/m.xml -o $T/o.onnx && $B run $T/o.onnx --seed 1 --no-fuse -o $T/a.npz && $B run $T/m.xml --amp "
            "--seed 1 --no-fuse -o $T/b.npz && cmp $T/a.npz $T/b.npz");
}

START_TEST(the_summary_names_what_is_left) {
    write_text("m.xml", xml_of(22, "x:4,3; r:3,8=?; " DENSE "p=MatMul(x r); y=MatMul(p w)"));
    CONTAINS(succeed("$B $T/m.xml -o $T/o.onnx"),
             "27.2% of the work, in MatMul \"p\"; --no-protect geometry demotes it");
}

START_TEST(lifting_one_protection_widens_no_other) {
    const char *model =
        "x:8,8; " DENSE "a=MatMul(x w); p=Add(a x); s=Mul(p p); ax:i64:1=-1; m=ReduceMean(s ax); r=Sqrt(m); "
        "n=Div(p r); c=MatMul(n w); y=Add(c n)";
    ck_assert(!decision_for_p(model, "no-protect=difference")->protection);
    ck_assert(!decision_for_p(model, "no-protect=difference no-protect=norm")->protection);
}

START_TEST(a_value_that_a_mask_multiplies_is_no_position) {
    const char *tail = DENSE "f=Cast(k) to='1'; m=MatMul(x w); n=MatMul(m w); p=Mul(n f); s=Sin(p); y=MatMul(s w)";
    const char *masked = TEXT("x:8,8; k:i64:8,1; %s", tail);
    const char *counted = TEXT("x:8,8; j:i64:8,1; a:i64:=0; k=CumSum(j a); %s", tail);
    ck_assert(!strstr(decision_for_p(masked, "")->reason, "angle"));
    CONTAINS(decision_for_p(masked, "preset=plain")->reason, "angle protection");
    CONTAINS(decision_for_p(counted, "")->reason, "angle protection");
}

void add_protection_tests(TCase *tests) {
    tcase_add_test(tests, a_value_that_a_mask_multiplies_is_no_position);
    tcase_add_test(tests, lifting_one_protection_widens_no_other);
    tcase_add_loop_test(tests, protection, 0, COUNT_OF(cases));
    tcase_add_test(tests, a_large_table_is_stored_in_bf16);
    tcase_add_test(tests, the_summary_names_what_is_left);
}
