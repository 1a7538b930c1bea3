/* Seeded random graphs that carry a cache and a sum, through runs of varying length of which some fail. Each run must
 * give the bits of a fresh context that is handed the state, and nearly what plain loops give. */
#include "support.h"

/* Each makes a [1,N,8] tensor "@" from two others, "A" and "B"; "$" starts the names of what lies between. */
static const char *const layers[] = {
    "@=Tanh(A)",
    "@=Sub(A B)",
    "$m=MatMul(A w); @=Add($m B)",
    "$m=MatMul(A w); $s=Sigmoid($m); @=Mul($s B)",
    "@=LayerNormalization(A row row) epsilon='0.1'",
    "@=Softmax(A) axis='1'",
    "$m=ReduceMean(A ax); @=Add(B $m)",
    "$t=Transpose(A) perm='0,2,1'; $p=MatMul(B $t); $s=Softmax($p); @=MatMul($s A)",
    "@=Attention(A B B) q_num_heads='2' kv_num_heads='2' is_causal='1'",
    "$t=Transpose(A) perm='0,2,1'; $c=Conv($t k row) pads='1,1'; @=Transpose($c) perm='0,2,1'",
    "$s=Shape(A) start='1' end='2'; $p=Slice(table zero $s); @=Add(A $p)",
    "$s=Shape(A) start='1' end='2'; $f=Cast($s) to='1'; @=Div(A $f)",
    "$c=Concat(A B) axis='2'; @=MatMul($c tall)",
    "$p=Pad(A pads); $s=Shape(A) start='1' end='2'; @=Slice($p zero $s ax)",
    "$t=Tile(A twice); @=MatMul($t tall)",
    "@=Einsum(A w) equation='bnk,kj->bnj'",
};

static const char *spell_layer(const char *layer, int node, int a, int b) {
    const char *text = "";
    for (const char *at = layer; *at; at++) {
        bool is_operand = (*at == 'A' || *at == 'B') && strchr(" )", at[1]);
        if (is_operand)
            text = TEXT("%st%d", text, *at == 'A' ? a : b);
        else if (*at == '@' || *at == '$')
            text = TEXT("%s%c%d", text, *at == '$' ? 'u' : 't', node);
        else
            text = TEXT("%s%c", text, *at);
    }
    return text;
}

enum { TOKENS, INDEX, PAST, SUM, INPUTS };
enum { RESULT, PRESENT, NEXT_SUM };

/* The lookup comes last, so a bad index fails a run that has written its caches. */
static const char *random_decoder(Random *random) {
    enum { NODES = 6 };
    const char *text = "t0:1,N,8; index:i64:1; past:1,P,8; sum:1,1,8; w:8,8=?; tall:16,8=?; k:8,8,3=?; row:8=?; "
                       "table:64,8=?; zero:i64:1=0; ax:i64:1=1; pads:i64:6=0 1 0 0 0 0; twice:i64:3=1 1 2";
    for (int node = 1; node <= NODES; node++) {
        const char *layer = layers[random_below(random, COUNT_OF(layers))];
        text = TEXT("%s; %s", text, spell_layer(layer, node, node - 1, (int)random_below(random, node)));
    }
    return TEXT("%s; present=Concat(past t3) axis='1'; keys=Transpose(present) perm='0,2,1'; p=MatMul(t6 keys); "
                "s=Softmax(p); a=MatMul(s present); mean=ReduceMean(a ax); next=Add(sum mean); "
                "picked=Gather(a index) axis='2'; y=Add(a picked); >y; >present; >next",
                text);
}

static void open_carrying(Runner *runner, const Model *model) {
    OK(runner_open(runner, model, &(RunOptions){.threads = 1}, &error) &&
       context_carry(runner->context, "present", "past", &error) &&
       context_carry(runner->context, "next", "sum", &error));
}

static void check_run(const char *text, const Model *model, const Runner *runner, const Tensor *inputs, bool is_low) {
    Runner fresh;
    open_carrying(&fresh, model);
    OK(context_run(fresh.context, inputs, &fresh.results, &error) && context_fetch(fresh.context, PRESENT, &error));
    ck_assert_msg(!distance(&fresh, runner), "%s: other bits", text);
    runner_close(&fresh);
    double off = is_low ? 0 : distance(run_on(model, (RunOptions){.reference = true}, inputs), runner);
    ck_assert_msg(off < 1e-4, "%s: off by %g", text, off);
}

START_TEST(random_sequences_of_runs) {
    enum { RUNS = 12 };
    Random random = {(uint64_t)_i};
    const char *text = random_decoder(&random);
    const Model *model = _i % 2 ? rewritten(load_text(xml_of(24, text)), "", NULL) : load_text(xml_of(24, text));
    Tensor handed[INPUTS] = {
        [PAST] = random_tensor(SHAPE(1, 0, 8), &random), [SUM] = {TYPE_F32, SHAPE(1, 1, 8), (float[8]){0}}};
    Runner runner;
    open_carrying(&runner, model);

    for (int run = 0; run < RUNS; run++) {
        int64_t index = random_below(&random, 4) ? 3 : 8,
                length = random_below(&random, 2) ? 1 : 1 + random_below(&random, 40);
        Tensor given[INPUTS] = {random_tensor(SHAPE(1, length, 8), &random), {TYPE_I64, SHAPE(1), &index}};
        if (index == 8 && run % 2) given[PAST] = random_tensor(SHAPE(1, 5, 8), &random);
        ck_assert_msg(context_run(runner.context, given, &runner.results, &error) == (index < 8), "%s", error.message);
        if (index == 8) continue;

        OK(context_fetch(runner.context, PRESENT, &error));
        memcpy(handed, given, PAST * sizeof *given);
        check_run(text, model, &runner, handed, _i % 2);
        OK(tensor_clone(&handed[PAST], &runner.results.items[PRESENT], TYPE_F32, &arena, &error) &&
           tensor_clone(&handed[SUM], &runner.results.items[NEXT_SUM], TYPE_F32, &arena, &error));
    }
}

void add_sequence_tests(TCase *tests) {
    tcase_add_loop_test(tests, random_sequences_of_runs, 0, 240);
}
