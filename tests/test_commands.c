/* The command line: exit statuses, and what a user reads. */
#include "formats/arrays.h"
#include "support.h"

#define DIGITS "$B models/digits.xml "

static const struct {
    const char *model, *command; /* the model, if any, is $T/m.xml */
    int status;
    const char *text;
    bool is_remark;
} commands[] = {
    {NULL, DIGITS "--inputs models/digits-test.npz", 0, "97.9% of the multiply-adds"},
    {NULL, DIGITS "--preset plain --inputs models/digits-test.npz", 0, "100.0% of the multiply-adds"},
    {NULL, DIGITS "--why relu2", 0, "\n  Conv \"conv2\" is bf16: on the default bf16 list"},
    {NULL, DIGITS "--why conv2.weight", 0, "weight conv2.weight fp32->bf16 for conv2"},
    {NULL, DIGITS "--why conv", 2, "did you mean \"conv1\""},
    {NULL, DIGITS "--dump=json", 0, "\"rule\": \"protection\""},
    {NULL, DIGITS "--dump=dot", 0, "label=\"features\""},
    {NULL, DIGITS "--dump | head -1", 0, "node conv1"},
    {NULL, DIGITS "-o $T/a.onnx", 0, "ONNX Runtime's CPU backend cannot execute", true},
    {NULL, DIGITS "--bf16-ops lstm --fp32-ops LSTM", 2, "LSTM is on both lists"},
    {NULL, DIGITS "--fp32-ops Cnov", 2, "did you mean"},
    {NULL, DIGITS "--fp32-vars logit", 2, "matches no tensor; did you mean \"logits\""},
    {NULL, DIGITS "--guard haed", 2, "matches no scope; did you mean \"head\""},
    {NULL, DIGITS "--fp32-vars '*' --dump", 0, "nothing was demoted", true},
    {NULL, DIGITS "--bf16-ops Softmax --dump", 0, "overrides the protection", true},
    {NULL, DIGITS "--gray", 2, "needs a value"},
    {NULL, DIGITS "--dum", 2, "did you mean \"--dump\""},
    {NULL, DIGITS "--threads 1.5", 2, "takes a whole number"},
    {NULL, DIGITS "--runs 3", 2, "does not apply"},
    {NULL, DIGITS "--dump --seed 1", 0, "--seed is ignored", true},
    {NULL, "$B convert models/digits.xml -o $T/a.xml --threads 1", 0, "--threads does not apply to convert", true},
    {NULL, "$B train --help", 0, "--optimizer adam|sgd"},
    {NULL, "$B run --help | grep -c -e --optimizer -e --steps", 0, "2\n"},
    {NULL, "$B exec python", 2, "comes with the Python package"},
    {NULL, "$B benhc x", 2, "did you mean \"bench\""},
    {NULL, "$B --version", 0, "oneDNN 3."},
    {NULL,
     "printf '<policy version=\"1\">\\n<fp32-scope>head</fp32-scope></policy>' > $T/p; " DIGITS
     "--policy $T/p --why fc",
     0, "/p:2)"},
    {NULL, "echo '<policy version=\"1\"><gray>x</gray></policy>' > $T/p; " DIGITS "--policy $T/p", 3,
     "/p:1: <gray>: gray is one of"},
    {NULL, "$B run models/digits.xml -o $T/o.npz", 2, "f32[N,1,8,8], is needed"},
    {NULL, "$B run models/digits.xml --input imag=x.npy -o $T/o.npz", 2, "it takes \"image\""},
    {NULL, "$B run models/digits.xml --input image=tests/fuzz/kept/npy-fortran -o $T/o.npz", 3,
     "is f64[2,3], and the model expects f32[N,1,8,8]"},
    {NULL, "$B bench models/digits.xml --amp --runs 2 --json --shape image=3x1x8x8", 0, "\"median_ms\""},
    {NULL, "$B bench models/digits.xml --runs 2 --profile", 0, "Conv+"},
    {NULL,
     "$B bench models/digits.xml --runs 2 --profile --onednn > $T/p; grep -E 'Conv[+]|Conv .*ref' $T/p && ! grep "
     "tiles: $T/p",
     0, ""},
    {NULL, "$B compare models/digits.xml --inputs models/digits-test.npz --max-error 1e-6", 1, "above --max-error"},
    {NULL, "$B compare models/digits.xml --rtol 1e-6 --etol 0.1", 1, "outside the tolerance"},
    {NULL, "$B compare models/digits.xml --inputs models/digits-test.npz --min-top1 0.99 --min-cosine 0.999", 0,
     "all limits are met"},
    {NULL, "$B compare models/digits.xml --inputs models/digits-test.npz --atol 1e-9", 1, "outside the tolerance"},
    {NULL, "$B compare models/digits.xml --inputs models/digits-test.npz --atol 0.1", 0, "all limits are met"},
    {NULL, "$B tune models/digits.xml --seed 1 --max-error 0", 0, "only all-fp32 meets"},
    {NULL, "$B info --ops > $T/ops; sed -n '/^| Op | Default/,$p' docs/ops.md | cmp - $T/ops", 0, ""},
    {"x:2,3; y=Relu(x)", "$B run $T/m.xml --input tests/fuzz/kept/npy-fortran -o $T/o.npz", 0,
     "converted from f64 to f32", true},
    {"x:i64:4; y=TfIdfVectorizer(x); z=ImageDecoder(x); >y; >z", "$B bench $T/m.xml", 3,
     "cannot execute TfIdfVectorizer (\"y\"), ImageDecoder (\"z\")"},
    {"x:i64:4; y=TfIdfVectorizer(x)", "$B info $T/m.xml", 0, "cannot execute TfIdfVectorizer"},
    {"x:2,2; y=Einsum(x) equation='ij->ji'", "$B $T/m.xml --bf16-ops Einsum --dump", 0, "cannot demote Einsum", true},
    {"x:3; i:i64:2=0 3; y=Gather(x i)", "$B bench $T/m.xml", 3, "index 3 is out of range"},
    {"x:1; s:i64:2=4000000 4000000; e=Expand(x s); y=Exp(e)", "$B bench $T/m.xml", 3, "GB of memory"},
    {"x:f64:300,300; y=Exp(x)", "$B bench $T/m.xml --runs 1", 0, "runs as plain loops", true},
    {"x:2,3; y=ReduceProd(x)", "$B grad $T/m.xml --seed 1 -o $T/g.npz", 3, "ReduceProd \"y\": this op has no gradient"},
    {"x:8,8; y=MatMul(x x) name='%1B[2J%3C/script>'",
     "$B compare $T/m.xml --per-node --report $T/r.html && grep -c '</script' $T/r.html", 0, "\\x1b[2J</script>'\n2\n"},
    {"x:8,8; k:=3.4e38; a=MatMul(x x); z=Sub(a a); b=Add(z k); y=Div(b k)",
     "$B compare $T/m.xml --preset pure --no-protect all --per-node", 0, "stops being finite is \"b\""},
    {NULL, "$B bench models/digits.xml --runs 2 --json | grep -c -e mean_ms -e p99_ms", 0, "2\n"},
    {NULL, "$B bench models/digits.xml --runs 1 --dump-plan", 0, "after lower:\n  Conv+ f32[1,16,8,8] on "},
    {NULL, "$B bench models/digits.xml --runs 1 --dump-plan=fuse", 0, "+ epilogue %"},
    {NULL, "$B bench models/digits.xml --runs 1 --dump-plan=bind", 0, "= Gemm(%"},
    {NULL, "$B bench models/digits.xml --runs 1 --dump-plan --json 2>/dev/null | head -1 | grep -x '{'", 0, "{"},
    {NULL, "$B bench models/digits.xml --dump-plan=fuze", 2, "no pass \"fuze\"; they are bind, specialize"},
    {NULL, "$B bench models/digits.xml --steps 3", 2, "--steps needs --carry"},
    {NULL, "$B bench models/digits.xml --carry image", 2, "takes OUT=IN"},
    {NULL, "$B bench models/digits.xml --carry probabilities=imag", 2, "did you mean \"image\""},
    {"x:2; past:P; present=Concat(past x) axis='0'", "$B bench $T/m.xml --carry present=past --steps 7 --runs 2", 0,
     "one of a run's 7 steps"},
    {"x:2,3; y=Relu(x)", "F=tests/fuzz/kept/npy-fortran; $B run $T/m.xml --input $F --input x=$F -o $T/o.npz", 2,
     "gives \"x\" twice"},
    {"x:1; y=Relu(x)",
     "touch $T/o.xml; chmod 660 $T/o.xml; umask 022; $B convert $T/m.xml -o $T/o.xml; stat -c %a $T/o.xml", 0, "660"},
    {"x:1; y=Relu(x) name='a%E2%80%AEb'", "$B $T/m.xml --dump", 0, "a\\xe2\\x80\\xaeb"},
    {NULL, "OMP_STACKSIZE=1000000G $B bench models/digits.xml --threads 2 --shape image=64x1x8x8", 3,
     "threads could not be started"},
    {NULL, DIGITS "--preset paddle --fp32-ops mul --why fc", 0, "--fp32-ops mul"},
    {NULL, DIGITS "--preset paddle --fp32-ops matmul_v2 --why fc", 0, "--fp32-ops matmul_v2"},
    {"x:2; y=ReduceMean(x)", "$B $T/m.xml --preset paddle --bf16-ops mean --why y", 0, "--bf16-ops mean"},
    {"x:1,1,4; y s=LinearAttention(x x x) q_num_heads='1' kv_num_heads='1' update_rule='linear'",
     "sed -i s/22/27/ $T/m.xml; $B $T/m.xml --preset pure --dump", 0, "LinearAttention fp32"},
    {"x:2; y=Bernoulli(x)", "$B $T/m.xml --preset pure --no-protect all --dump", 0, "Bernoulli fp32"},
    {"x:2; y=Mul(x x)", "$B $T/m.xml --preset paddle --bf16-ops Mul --why y", 0, "--bf16-ops Mul"},
    {NULL, "$B convert tests/golden/old_opset.xml --opset 13 -o $T/o.xml; cat $T/o.xml", 0, "opset=\"13\""},
    {NULL, "$B tune models/digits.xml --seed 1 --max-error 1e-9 --time-limit 1e-6", 1, "until the time limit"},
    {NULL, "$B train models/digits.xml --inputs x.npz --labels y -o $T/o.xml --schedule step", 2,
     "constant, linear, cosine"},
};

START_TEST(command) {
    if (commands[_i].model) write_text("m.xml", xml_of(22, commands[_i].model));
    Outcome outcome = shell(commands[_i].command);
    ck_assert_msg(outcome.status == commands[_i].status, "%s gave %d: %s", commands[_i].command, outcome.status,
                  outcome.err);
    /* Errors and remarks, and nothing else, go to standard error. */
    bool remarked = commands[_i].status > 1 || commands[_i].is_remark;
    CONTAINS(remarked ? outcome.err : outcome.out, commands[_i].text);
    ck_assert_msg(!strstr(outcome.out, "bf16rewrite: "), "%s remarks on standard output", commands[_i].command);
}

START_TEST(an_unknown_attribute_is_never_executed) {
    Model *model = load_text(xml_of(22, "x:1; y=Relu(x)"));
    attribute_set_int(model->graph->first, "leak", 1);
    ck_assert(!runner_open(NEW(&arena, Runner), model, &(RunOptions){0}, &error));
    CONTAINS(error.message, "the unknown attribute \"leak\"");
}

/* The Add would be invalid in every opset that we know. */
START_TEST(a_newer_opset_is_rewritten_with_a_warning) {
    write_text("m.xml", xml_of(99, "x:4,4; i:i64:4; m=MatMul(x x); y=Add(m i)"));
    Outcome outcome = shell("$B $T/m.xml --dump -o $T/o.onnx");
    ck_assert_msg(!outcome.status, "%s", outcome.err);
    CONTAINS(outcome.err, "opset 99 is newer");
    CONTAINS(outcome.out, "MatMul bf16");
}

START_TEST(given_gradients_are_used) {
    Tensors gradients = {0};
    write_text("m.xml", xml_of(22, "x:1; y=Neg(x)"));
    OK(npz_write_file(scratch("dy.npz"), &(Tensors){&(NamedTensor){"y", {TYPE_F32, SHAPE(1), &(float){3}}}, 1},
                      &error));
    succeed("$B grad $T/m.xml --seed 1 --output-grads $T/dy.npz -o $T/g.npz");
    OK(npz_read_file(scratch("g.npz"), &arena, &gradients, &error));
    ck_assert_double_eq(tensor_get(tensors_find(&gradients, "x"), 0), -3);
}

/* Each step appends its position. The mask must be as long as the cache, or the product fails. */
START_TEST(steps_carry_a_cache_and_move_on) {
    Tensors outputs = {0};
    write_text("m.xml", xml_of(22, "position_ids:i64:T; mask:P+T; past:P; p=Cast(position_ids) to='1'; "
                                   "present=Concat(past p) axis='0'; y=MatMul(present mask); >y; >present"));
    succeed("$B run $T/m.xml --shape position_ids=2 --carry present=past --steps 5 -o $T/o.npz");
    OK(npz_read_file(scratch("o.npz"), &arena, &outputs, &error));
    ck_assert_double_eq(tensor_get(tensors_find(&outputs, "y"), 0), 45);
    ck_assert_int_eq(shape_count(&tensors_find(&outputs, "present")->shape), 10);
}

START_TEST(steps_take_a_folders_samples_in_turn) {
    Tensors outputs = {0};
    write_text("m.xml", xml_of(22, "x:1; sum:1; two:=2; twice=Mul(sum two); next=Add(twice x)"));
    succeed("mkdir $T/in");
    for (int i = 0; i < 3; i++) {
        NamedTensor arrays[] = {{"x", {TYPE_F32, SHAPE(1), &(float){(float)i + 1}}},
                                {"sum", {TYPE_F32, SHAPE(1), &(float){100}}}};
        OK(npz_write_file(scratch(TEXT("in/%d.npz", 9 + i)), &(Tensors){arrays, COUNT_OF(arrays)}, &error));
    }
    succeed("$B run $T/m.xml --inputs $T/in --carry next=sum -o $T/o.npz");
    OK(npz_read_file(scratch("o.npz"), &arena, &outputs, &error));
    ck_assert_double_eq(tensor_get(&outputs.items[0].tensor, 0), ((100 * 2 + 1) * 2 + 2) * 2 + 3);
}

START_TEST(help_fits_a_screen) {
    static const char *const names[] = {"", "run", "bench", "compare", "tune", "grad", "train", "convert", "info"};
    for (int i = 0; i < COUNT_OF(names); i++)
        CONTAINS(succeed(TEXT("[ $($B %s --help | wc -l) -le 24 ] && $B %s --help", names[i], names[i])), "Example:");
}

void add_command_tests(TCase *tests) {
    tcase_add_loop_test(tests, command, 0, COUNT_OF(commands));
    tcase_add_test(tests, an_unknown_attribute_is_never_executed);
    tcase_add_test(tests, a_newer_opset_is_rewritten_with_a_warning);
    tcase_add_test(tests, given_gradients_are_used);
    tcase_add_test(tests, steps_carry_a_cache_and_move_on);
    tcase_add_test(tests, steps_take_a_folders_samples_in_turn);
    tcase_add_test(tests, help_fits_a_screen);
}
