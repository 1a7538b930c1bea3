/* Each correction fires, takes most of the error out both as written and as executed, and leaves a near-miss alone.
 * The reference is the fp32 model. Most models end in a mean over many rows, which keeps only the errors that they
 * share. */
#include "support.h"

#define ROWS_MEAN "rows:i64:1=0; y=ReduceMean(p rows)"
#define PIXELS_MEAN "y=GlobalAveragePool(p)"
#define NORM "x:4096,32; one:32=1; shift:32=3; w:32,32=?; "
#define PICTURE "x:1,8,64,64; lift:16=6; v:16,16,1,1=?; "
#define ATTENTION(bias, scores)                                                                                        \
    "x:1,16,32; wq:32,32=?; wk:32,32=?; b:32=" bias "; split:i64:4=1 -1 4 8; q=MatMul(x wq); k=MatMul(x wk); "         \
    "kb=Add(k b); qs=Reshape(q split); ks=Reshape(kb split); qh=Transpose(qs) perm='0,2,1,3'; "                        \
    "kh=Transpose(ks) perm='0,2,3,1'; s=MatMul(qh kh); " scores

/* The two errors, without the protection that would keep large constants in fp32. */
static void measure(const char *shorthand, const char *options, Rewrite *rewrite, double *errors) {
    const Model *model = load_text(xml_of(22, shorthand));
    const Model *low = rewritten(model, TEXT("no-protect=offset %s", options), rewrite);
    const Runner *reference = run_seeded(model, (RunOptions){0});
    errors[0] = distance(reference, run_seeded(low, (RunOptions){.no_fuse = true}));
    errors[1] = distance(reference, run_seeded(low, (RunOptions){0}));
}

static const struct {
    const char *model, *reason;
    MeansSource source;
} cases[] = {
    {"x:4096,32; w:32,32=0.125; b:32=1.003; p=Gemm(x w b); " ROWS_MEAN, "what rounding takes from its bias"},
    {NORM "n=LayerNormalization(x one shift); p=MatMul(n w); " ROWS_MEAN, "rounded without its means"},
    {NORM "n=LayerNormalization(x one shift); t=Transpose(w); p=MatMul(n t); " ROWS_MEAN, "rounded without its means"},
    {NORM "n=LayerNormalization(x one shift); p=Gemm(n w) transB='1' alpha='0.5'; " ROWS_MEAN,
     "rounded without its means"},
    {"x:1,16,64,64; one:16=1; zero:16=0; shift:16=3; v:16,8,3,3=?; n=BatchNormalization(x one shift zero one); "
     "r=Relu(n); "
     "p=Conv(r v) group='2' pads='1,1,1,1'; " PIXELS_MEAN,
     "makes up for the rounding of its weights"},
    {PICTURE "k:16,8,1,1=?; c=Conv(x k lift); r=Relu(c); p=Conv(r v); " PIXELS_MEAN, "makes up for",
     MEANS_FROM_BLANK_INPUT},
    {ATTENTION("60.1", "y=Softmax(s)"), "its keys lose their means"},
};

START_TEST(a_correction_takes_out_most_of_the_error) {
    Rewrite corrected, lifted;
    double with[2], without[2];
    measure(cases[_i].model, "", &corrected, with);
    measure(cases[_i].model, "no-protect=bias", &lifted, without);
    ck_assert_int_eq(lifted.corrections.count, 0);
    ck_assert_int_gt(corrected.corrections.count, 0);

    const Correction *last = &corrected.corrections.items[corrected.corrections.count - 1];
    CONTAINS(last->reason, cases[_i].reason);
    ck_assert_int_eq(last->source, cases[_i].source);
    for (int i = 0; i < 2; i++) ck_assert_msg(with[i] < 0.4 * without[i], "%d: %g against %g", i, with[i], without[i]);
}

static const char *const near_misses[] = {
    "x:4,32; w:32,32=?; b:32=1.5; y=Gemm(x w b)",
    "x:4,32; w:32,32=?; b:32=1.003; y=Gemm(x w b) beta='2'",
    "x:4,32; one:32=1; shift:32=0.25; w:32,32=?; n=LayerNormalization(x one shift); y=MatMul(n w)",
    ATTENTION("0.011", "y=Softmax(s)"),
    ATTENTION("60.1", "y=Softmax(s) axis='2'"),
    ATTENTION("60.1", "y=Softmax(s); >y; >kb"),
    ATTENTION("60.1", "y=Relu(s)"),
    /* Here each key is made of other channels. */
    "x:1,16,32; wq:32,32=?; b:32=60.1; q=MatMul(x wq); kb=Add(q b); t=Transpose(x) perm='0,2,1'; s=MatMul(t kb); "
    "y=Softmax(s)",
};

START_TEST(a_near_miss_is_not_corrected) {
    Rewrite rewrite;
    rewritten(load_text(xml_of(22, near_misses[_i])), "no-protect=offset", &rewrite);
    ck_assert(rewrite.low_work > 0);
    ck_assert_msg(!rewrite.corrections.count, "%s", rewrite.corrections.items[0].reason);
}

/* On one pixel, eight of the nine taps meet only padding. */
START_TEST(a_correction_counts_no_padding) {
    const char *model = "x:4096,16,1,1; one:16=1; zero:16=0; shift:16=3; v:16,16,3,3=?; "
                        "n=BatchNormalization(x one shift zero one); p=Conv(n v) pads='1,1,1,1'; " ROWS_MEAN;
    Rewrite rewrite;
    double with[2], without[2];
    measure(model, "no-protect=bias", &rewrite, without);
    measure(model, "", &rewrite, with);
    ck_assert(!rewrite.corrections.items[0].centres);
    ck_assert_msg(with[1] < 0.4 * without[1], "%g against %g", with[1], without[1]);
}

/* These pictures lie around 12, which the first layer takes out: at zero, its result would be far from any real one. */
START_TEST(a_blank_input_has_the_level_that_the_first_layer_expects) {
    static const char *const first_layers[] = {"b:16=-3; c=Conv(x k b)",
                                               "s:=2.1; b:=-6.3; a=Conv(x k); m=Mul(a s); c=Add(m b)"};
    const char *model = TEXT(
        "z:1,4,64,64; level:=12; x=Add(z level); k:16,4,1,1=0.0625; v:16,16,1,1=?; %s; y=Conv(c v)", first_layers[_i]);
    Rewrite rewrite;
    double with[2], without[2];
    measure(model, "no-protect=bias", &rewrite, without);
    measure(model, "", &rewrite, with);
    ck_assert_msg(with[1] < 1.2 * without[1], "%g against %g", with[1], without[1]);
}

START_TEST(corrections_add_no_step) {
    const Model *model =
        load_text(xml_of(22, "x:1,3,16,16; k:16,3,3,3=?; b:16=?; v:16,16,1,1=?; a=Conv(x k b); r=Relu(a); "
                             "c=Conv(r v b); s=Add(c r); t=Relu(s); d=Conv(t v b); y=Relu(d)"));
    Rewrite rewrite;
    const char *plain = steps_of(run_seeded(rewritten(model, "preset=plain", &rewrite), (RunOptions){0}));
    ck_assert_int_eq(rewrite.corrections.count, 0);
    const char *corrected = steps_of(run_seeded(rewritten(model, "", &rewrite), (RunOptions){0}));
    ck_assert_int_eq(rewrite.corrections.count, 2);
    ck_assert_str_eq(corrected, "Conv+ Conv+ Conv+");
    CONTAINS(plain, corrected);
}

/* No norm tells of this mean. A second model makes samples that have it. */
static void write_model_and_samples(void) {
    write_text("m.xml", xml_of(22, "x:N,32; w:32,32=?; e=Exp(x); y=MatMul(e w)"));
    write_text("s.xml", xml_of(22, "n:64,32; s:=0.05; b:=2; m=Mul(n s); x=Add(m b)"));
    succeed("mkdir $T/samples && for i in 1 2 3; do $B run $T/s.xml --seed $i -o $T/samples/$i.npz; done && "
            "$B run $T/s.xml --seed 4 -o $T/other.npz");
}

static double error_on_other(const char *arguments) {
    return json_at(succeed(TEXT("$B compare $T/m.xml %s --inputs $T/other.npz --json", arguments)),
                   "outputs.0.relative_l2");
}

START_TEST(samples_correct_a_rewrite_and_never_judge_it) {
    write_model_and_samples();
    const char *dump = succeed("$B $T/m.xml --inputs $T/samples -o $T/with.onnx --dump");
    CONTAINS(dump, "correction y: its input is rounded without its means");
    CONTAINS(dump, "the means of \"e\" are from the samples");
    succeed("$B $T/m.xml -o $T/without.onnx && $B $T/with.onnx -o $T/again.onnx && cmp $T/with.onnx $T/again.onnx");

    const double without = error_on_other("$T/without.onnx");
    ck_assert_double_lt(error_on_other("$T/with.onnx"), 0.2 * without);
    ck_assert_double_eq(error_on_other(""), without);
}

START_TEST(tune_corrects_before_it_pins_and_stores_the_means) {
    write_model_and_samples();
    const double limit = 0.3 * error_on_other("");
    succeed(TEXT("$B tune $T/m.xml --inputs $T/samples --max-error %g --save-policy $T/p.xml", limit));
    const char *policy = read_text(scratch("p.xml"));
    CONTAINS(policy, "<means tensor=\"e\" axis=\"-1\"");
    ck_assert(!strstr(policy, "fp32-nodes"));
    ck_assert_double_lt(error_on_other("--policy $T/p.xml"), limit);
}

START_TEST(bad_means_are_refused_and_misfits_reported) {
    static const char *const attempts[][2] = {
        {"axis='2' share='0.5'>1", "p.xml:1: <means>: the axis is 1 or -1"},
        {"axis='1' share='2'>1", "the share must be a number from 0 to 1"},
        {"axis='1' share='0.5'>1 nan", "a mean must be a finite number"},
        {"axis='-1' share='0.5'>1 2", "the policy's means fit no tensor"},
    };
    write_text("m.xml", xml_of(22, "x:N,32; w:32,32=?; e=Exp(x); y=MatMul(e w)"));
    for (int i = 0; i < COUNT_OF(attempts); i++) {
        write_text("p.xml", TEXT("<policy version='2'><means tensor='e' %s</means></policy>", attempts[i][0]));
        Outcome outcome = shell("$B $T/m.xml --policy $T/p.xml --dump");
        CONTAINS(outcome.err, attempts[i][1]);
        ck_assert_int_eq(outcome.status, i + 1 < COUNT_OF(attempts) ? 3 : 0);
    }
}

START_TEST(a_model_that_cannot_run_is_rewritten_without_means) {
    write_model_and_samples();
    write_text("m.xml", xml_of(22, "x:N,32; w:32,32=?; m=MatMul(x w); y=Unheard(m) domain='org.example'"));
    Outcome outcome = shell("$B $T/m.xml --inputs $T/samples --dump");
    ck_assert_msg(!outcome.status, "%s", outcome.err);
    CONTAINS(outcome.err, "no means are measured");
}

void add_correction_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_correction_takes_out_most_of_the_error, 0, COUNT_OF(cases));
    tcase_add_loop_test(tests, a_near_miss_is_not_corrected, 0, COUNT_OF(near_misses));
    tcase_add_test(tests, a_correction_counts_no_padding);
    tcase_add_loop_test(tests, a_blank_input_has_the_level_that_the_first_layer_expects, 0, 2);
    tcase_add_test(tests, corrections_add_no_step);
    tcase_add_test(tests, samples_correct_a_rewrite_and_never_judge_it);
    tcase_add_test(tests, tune_corrects_before_it_pins_and_stores_the_means);
    tcase_add_test(tests, bad_means_are_refused_and_misfits_reported);
    tcase_add_test(tests, a_model_that_cannot_run_is_rewritten_without_means);
}
