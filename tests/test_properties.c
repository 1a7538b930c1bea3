/* Seeded random graphs: the rewrite verifies, is idempotent and survives both formats, and fusion changes little. */
#include "ir/link.h"
#include "support.h"

/* Each makes a [1,8,8,8] tensor from one or two others; "$" is a name for what lies between. */
static const char *const layers[] = {
    "@=Relu(A)",
    "@=Tanh(A)",
    "@=Add(A B)",
    "@=Sub(A B)",
    "$=Sigmoid(B); @=Mul(A $)",
    "@=Add(A channel)",
    "@=Mul(row A)",
    "@=Softmax(A)",
    "@=Softmax(A) axis='1'",
    "@=MatMul(A w)",
    "$=Softmax(B); @=MatMul($ A)",
    "@=Conv(A k row) pads='1,1,1,1'",
    "$=Conv(A k) pads='1,1,1,1'; @=Add($ B)",
    "@=Transpose(A) perm='0,2,3,1'",
    "@=MaxPool(A) kernel_shape='3,3' pads='1,1,1,1'",
    "@=LayerNormalization(A row row) epsilon='0.1'",
    "$=ReduceMean(A two); @=Sub(B $)",
    "$=Concat(A B) axis='2'; @=Slice($ two ten two)",
    "$=Flatten(A); @=Reshape($ whole)",
    "$=Cast(A) to='16'; @=Cast($) to='1'",
    "@=Gather(A order) axis='3'",
};

static char *random_graph(Random *random) {
    enum { NODES = 14 };
    char *text = "t0:1,8,8,8; w:8,8=?; k:8,8,3,3=?; row:8=?; channel:8,1,1=?; two:i64:1=2; ten:i64:1=10; whole:i64:4=1 "
                 "8 8 8; order:i64:8=7 0 1 1 2 5 4 3";
    for (int node = 1; node <= NODES; node++) {
        int a = node - 1 - (int)random_below(random, MIN(node, 2)), b = (int)random_below(random, node);
        text = TEXT("%s; ", text);
        for (const char *at = layers[random_below(random, COUNT_OF(layers))]; *at; at++) {
            bool operand = (*at == 'A' || *at == 'B') && strchr(" )", at[1]);
            text = operand || *at == '@' || *at == '$' ? TEXT("%s%c%d", text, *at == '$' ? 'u' : 't',
                                                              !operand     ? node
                                                              : *at == 'A' ? a
                                                                           : b)
                                                       : TEXT("%s%c", text, *at);
        }
    }
    return TEXT("%s; >t%d; >t%d", text, NODES, NODES / 2);
}

START_TEST(random_graphs) {
    static const char *const policies[] = {"", "preset=pure", "gray=follow", "no-protect=all"};
    const char *policy = policies[_i % COUNT_OF(policies)], *text = random_graph(&(Random){(uint64_t)_i});
    Model *model = load_text(xml_of(22, text)), *low = rewritten(model, policy, NULL), *loaded;
    OK(model_verify(low, &error) && model_save(low, scratch("a.onnx"), true, &error) &&
       model_save(low, scratch("a.xml"), true, &error));
    OK(model_load(scratch("a.xml"), &loaded, &error) &&
       model_save(rewritten(loaded, policy, NULL), scratch("b.onnx"), true, &error));
    ck_assert_msg(!shell("cmp $T/a.onnx $T/b.onnx").status, "a second rewrite with \"%s\" changes %s", policy, text);

    const Runner *exact = run_seeded(model, (RunOptions){.reference = true}),
                 *unfused = run_seeded(low, (RunOptions){.no_fuse = true});
    /* Where the author rounds, the last bit of fp32 can tip a rounding. */
    double fp32 = distance(exact, run_seeded(model, (RunOptions){0}));
    ck_assert_msg(fp32 < (strstr(text, "Cast") ? 0x1p-8 : 1e-4), "%s: fp32 is off by %g", text, fp32);
    /* Fusion only skips roundings, so it stays about as near to fp32 as the graph's own roundings allow. */
    double fused = distance(exact, run_seeded(low, (RunOptions){0}));
    ck_assert_msg(fused <= 2 * distance(exact, unfused) + 0x1p-8, "%s: fused is off by %g, unfused by %g", text, fused,
                  distance(exact, unfused));
}

void add_property_tests(TCase *tests) {
    tcase_add_loop_test(tests, random_graphs, 0, 200);
}
