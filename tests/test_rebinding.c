/* One context is given size after size. Each result is checked against plain loops that were planned for that size
 * alone, and the plans are counted. */
#include "support.h"

#define LENGTH "s=Shape(x); one:i64:=1; n=Gather(s one); "
#define UNSQUEEZED LENGTH "zero:i64:1=0; nv=Unsqueeze(n zero); "
#define HEADS(t, order)                                                                                                \
    "w" t ":8,8=?; m" t "=MatMul(x w" t "); r" t "=Reshape(m" t " heads); " t "=Transpose(r" t ") perm='" order "'; "

#define STEPS "t=Transpose(x) perm='1,0,2'; "

enum { ALWAYS = -1 };

/* `x` is [1,N,8]. */
static const struct {
    const char *name, *model;
    int most_plans; /* or one for ALWAYS each size */
} models[] = {
    {"an encoder's attention, with shapes from Shape",
     UNSQUEEZED "b:i64:1=1; rest:i64:2=2 4; heads=Concat(b nv rest) axis='0'; " HEADS("q", "0,2,1,3")
         HEADS("k", "0,2,3,1") HEADS("v", "0,2,1,3") "p=MatMul(q k); w=Softmax(p); y=MatMul(w v)",
     3},
    {"the Attention op, causal and with grouped heads",
     "w:8,4=?; k=MatMul(x w); y=Attention(x k k) q_num_heads='4' kv_num_heads='2' is_causal='1'", 3},
    {"a Gemm between reshapes",
     "flat:i64:2=-1 8; w:8,8=?; s=Shape(x); f=Reshape(x flat); g=Gemm(f w); r=Reshape(g s); "
     "a=Add(r x); y=Relu(a)",
     3},
    {"a scale that follows from the length", LENGTH "f=Cast(n) to='1'; w:8,8=?; m=MatMul(x w); y=Div(m f)", ALWAYS},
    {"the same before the product", LENGTH "f=Cast(n) to='1'; w:8,8=?; m=Div(x f); y=MatMul(m w)", 3},
    {"sines that are folded for short lengths only",
     LENGTH
     "z:i64:=0; r=Range(z n one); f=Cast(r) to='1'; ax:i64:1=1; c=Unsqueeze(f ax); k:64=?; a=Mul(c k); e=Sin(a); "
     "w:64,8=?; m=MatMul(e w); y=Add(x m)",
     5},
    {"few queries and many, for keys in fp32",
     "k=Transpose(x) perm='0,2,1'; three:i64:1=6; ax:i64:1=1; end:i64:1=99; q=Slice(x three end ax); p=MatMul(q k); "
     "w=Softmax(p); y=MatMul(w x)",
     7},
    {"an attention's scale that does",
     LENGTH "f=Cast(n) to='1'; k=Transpose(x) perm='0,2,1'; p=MatMul(x k); d=Div(p f); "
            "w=Softmax(d); y=MatMul(w x)",
     ALWAYS},
    {"a bound that does", LENGTH "f=Cast(n) to='1'; h=Reciprocal(f); l=Neg(h); y=Clip(x l h)", 3},
    {"the last token, between fixed products",
     LENGTH "last=Sub(n one); g=Gather(x last) axis='1'; w:8,8=?; m=MatMul(g w); t=Tanh(m); y=MatMul(t w)", 3},
    {"a slice of one shape at a moving place",
     UNSQUEEZED "two:i64:1=2; ax:i64:1=1; from=Sub(nv two); c=Slice(x from nv ax); e=Exp(c); y=Add(e c)", 3},
    {"a slice of a table of positions", UNSQUEEZED "t:64,8=?; p=Slice(t zero nv); y=Add(x p)", 3},
    {"positions as an output", LENGTH "z:i64:=0; y=Range(z n one); t=Tanh(x); >y; >t", 3},
    {"a fixed value that a gap reads before its memory is reused",
     "u:4,8; a=Exp(u); b=Sin(a); m=ReduceMean(x) keepdims='0'; e=Mul(a m); c=Cos(b); f=Add(e c); k=Transpose(a); "
     "g=MatMul(x k); >f; >g",
     3},
    {"a window that stops growing", "ax:i64:1=1; from:i64:1=-20; to:i64:1=99; c=Slice(x from to ax); y=Tanh(c)", 5},
    {"a branch on the length",
     LENGTH "t:i64:=20; c=Less(n t); <op type='If' in='c' out='y'><attribute name='then_branch' "
            "type='graph'><graph><op type='Neg' in='x' out='a'/>"
            "<output name='a'/></graph></attribute><attribute name='else_branch' type='graph'><graph><op type='Exp' "
            "in='x' out='b'/><output name='b'/></graph>"
            "</attribute></op>; >y",
     5},
    {"a reflection", "p:i64:6=0 2 0 0 3 0; y=Pad(x p) mode='reflect'", 3},
    {"a reflection that is longer than some lengths", "p:i64:6=0 10 0 0 0 0; y=Pad(x p) mode='reflect'", 6},
    {"edges", "p:i64:6=0 2 0 0 3 0; y=Pad(x p) mode='edge'", 3},
    {"a wrap", "p:i64:6=0 2 0 0 3 0; y=Pad(x p) mode='wrap'", 3},
    {"a crop", "p:i64:6=0 -1 0 0 2 0; y=Pad(x p)", ALWAYS},
    {"a resize by scales", "r:3=1 2 1; y=Resize(x - r) mode='linear'", 3},
    {"a resize to sizes that follow the length",
     UNSQUEEZED
     "b:i64:1=1; w:i64:1=8; more:i64:1=50; l=Add(nv more); r=Concat(b l w) axis='0'; y=Resize(x - - r) mode='cubic'",
     4},
    {"a resize to one size, which one length has", "r:i64:3=1 26 8; y=Resize(x - - r) mode='linear'", 4},
    {"repeats that follow the length", UNSQUEEZED "b:i64:1=1; r=Concat(b b nv) axis='0'; y=Tile(x r)", 3},
    {"an Einsum of two lengths", "y=Einsum(x x) equation='bik,bjk->bij'", 3},
    {"a diagonal", "p=Einsum(x x) equation='bik,bjk->bij'; y=Einsum(p) equation='bii->bi'", ALWAYS},
    {"an LSTM both ways", STEPS "w:2,16,8=?; r:2,16,4=?; b:2,32=?; y=LSTM(t w r b) direction='bidirectional'", 10},
    {"a GRU over all but the last step",
     UNSQUEEZED
     "b:i64:1=1; l=Sub(nv b); c=Cast(l) to='6'; w:1,12,8=?; r:1,12,4=?; y,h=GRU(x w r - c) layout='1'; >y; >h",
     9},
    {"shapes that depend on data, and a number from before them",
     LENGTH "f=Cast(n) to='1'; r=Relu(x); i=NonZero(r); c=Cast(i) to='1'; d=Div(c f); "
            "k=Shape(c); g=Cast(k) to='1'; y=Div(g f); >y; >d",
     8},
    {"a loop that counts the length and reads it",
     LENGTH
     "f=Cast(n) to='1'; e=Tanh(x); <op type='Loop' in='n - e' out='y'><attribute name='body' type='graph'><graph>"
     "<input name='i' type='i64' shape=''/><input name='go' type='bool' shape=''/><input name='a' type='f32'/>"
     "<op type='Add' in='a f' out='b'/><output name='go'/><output name='b'/></graph></attribute></op>; >y",
     8},
    {"a stride that has moved up past automatic padding",
     "t=Transpose(x) perm='0,2,1'; k:8,8,2=?; w:8,8,1=?; a=Conv(t k) auto_pad='SAME_LOWER'; y=Conv(a w) strides='2'",
     ALWAYS},
};

/* They start at a size of the model's own, come back to it, and end at the two that are special. */
static const int lengths[] = {8, 11, 13, 17, 9, 31, 26, 40, 8, 10, 33, 12, 2, 1};
enum { ORDINARY_LENGTHS = COUNT_OF(lengths) - 2 };

static Tensor *inputs_for(const Model *model, int length, Random *random) {
    Tensor *inputs = NEW_ARRAY(&arena, Tensor, model->graph->inputs.count);
    for (int i = 0; i < model->graph->inputs.count; i++)
        inputs[i] = random_tensor(i ? model->graph->inputs.items[i]->shape : SHAPE(1, length, 8), random);
    return inputs;
}

static RunCounts run_lengths(const char *name, const Model *model, double limit) {
    Runner runner;
    RunCounts counts = {0};
    Random random = {3};
    OK(runner_open(&runner, model, &(RunOptions){.threads = 2}, &error));
    for (int i = 0; i < COUNT_OF(lengths); i++) {
        const Tensor *inputs = inputs_for(model, lengths[i], &random);
        if (lengths[i] == 1 && strstr(name, "reflection")) continue;
        OK(context_run(runner.context, inputs, &runner.results, &error));
        double off = distance(run_on(model, (RunOptions){.reference = true}, inputs), &runner);
        ck_assert_msg(off <= limit, "%s: off by %g at a length of %d", name, off, lengths[i]);
        ck_assert_msg(!distance(run_on(model, (RunOptions){.threads = 2}, inputs), &runner),
                      "%s: a length of %d gives other bits than in a fresh context", name, lengths[i]);
        if (i < ORDINARY_LENGTHS) counts = context_counts(runner.context);
    }
    return counts;
}

START_TEST(each_length_gets_its_own_answer) {
    const Model *model = load_text(xml_of(24, TEXT("x:1,N,8; %s", models[_i].model)));
    for (int low = 0; low < 2; low++) {
        RunCounts counts =
            run_lengths(models[_i].name, low ? rewritten(model, "", NULL) : model, low ? FUSED_BF16_ERROR : FP32_ERROR);
        bool as_expected = models[_i].most_plans == ALWAYS
                               ? !counts.plans_rebound
                               : counts.plans_made <= models[_i].most_plans && counts.plans_rebound >= 5;
        ck_assert_msg(as_expected, "%s: %d plans, %d rebindings", models[_i].name, counts.plans_made,
                      counts.plans_rebound);
    }
}

/* OP_EXPANDS_ALIKE promises that an expansion holds for other sizes. Each op that makes that promise is held to it. */
#define WITH_CHANNELS "t=Transpose(x) perm='0,2,1'; c:8=0.5; "
static const char *const expanding_alike[] = {
    "y=Attention(x x x) q_num_heads='2' kv_num_heads='2' left_window_size='3' right_window_size='1'",
    "t=Transpose(x) perm='0,2,1'; m=MatMul(x t); y=Attention(x x x m) q_num_heads='2' kv_num_heads='2'",
    WITH_CHANNELS "y=BatchNormalization(t c c c c)",
    "s=Sigmoid(x); y=Bernoulli(s)",
    "d=Cast(x) to='1'; h=Cast(d) to='11'; y=CastLike(h x)",
    "l:=-0.5; y=Clip(x l)",
    "s:8=0.1; z:i8:8=3; q=QuantizeLinear(x s z) axis='2'; y=DequantizeLinear(q s z) axis='2'",
    "s:=0.1; q=QuantizeLinear(x s); y=DequantizeLinear(q s)",
    "d,m=Dropout(x); y=Identity(d); >y; >m",
    "i:i64:=-1; y=Gather(x i) axis='1'",
    "i:i64:2=1 0; y=Gather(x i) axis='1'",
    "z:i64:1=0; r=Squeeze(x z); y=Gemm(r r) transB='1' alpha='2'",
    WITH_CHANNELS "a=GlobalAveragePool(t); y=GlobalMaxPool(t); >a; >y",
    "c:bool:=1; <op type='If' in='c' out='y'><attribute name='then_branch' type='graph'><graph><op type='Neg' in='x' "
    "out='a'/><output name='a'/></graph></attribute><attribute name='else_branch' type='graph'><graph><op type='Exp' "
    "in='x' out='b'/><output name='b'/></graph></attribute></op>; >y",
    "c:8=?; y,m,d=LayerNormalization(x c c) axis='1'; >y; >m; >d",
    "c:8=?; y=RMSNormalization(x c) axis='1'",
    "y=LpNormalization(x) axis='1'",
    WITH_CHANNELS "k:8,8,3=?; y=ConvTranspose(t k c) strides='2'",
    WITH_CHANNELS "y=InstanceNormalization(t c c)",
    WITH_CHANNELS "y=GroupNormalization(t c c) num_groups='2'",
    "p:i64:6=0 2 1 0 3 0; v:=1.5; y=Pad(x p v)",
    "r:3=1 1.5 2; y=Resize(x - r)",
    "r:3=1 0.7 1; d=Concat(x x x) axis='1'; y=Resize(d - r) mode='linear' antialias='1'",
    "r:i64:3=2 3 1; y=Tile(x r)",
    "w:8,4=?; y=Einsum(x w x) equation='bik,kj,bil->ij'",
    "v:8=?; m=MatMul(x v); z:i64:1=0; r=Squeeze(m z); y=MatMul(r x)",
    "e:=2; y=Pow(x e)",
    "k:i64:=-2; y=Trilu(x k)",
    STEPS "w:1,4,8=?; r:1,4,4=?; y=RNN(t w r) direction='reverse'",
    STEPS "w:1,12,8=?; r:1,12,4=?; y=GRU(t w r) linear_before_reset='1'",
    STEPS "w:1,16,8=?; r:1,16,4=?; h:1,1,4=?; y,l,c=LSTM(t w r - - h h); >y; >l; >c",
    "a=RandomNormalLike(x); b=RandomUniformLike(x); c=RandomNormal() shape='8'; d=RandomUniform() shape='8'; y=Sum(a b "
    "c d)",
    "k:i64:1=1; a=ReduceL1(x k); b=ReduceL2(x k); e=Exp(x); c=ReduceLogSum(e k); d=ReduceLogSumExp(x k); "
    "f=ReduceSumSquare(x k); y=Sum(a b c d f)",
    "z:i64:1=0; two:i64:1=2; c=Slice(x z two two); y=RotaryEmbedding(x c c) num_heads='2' interleaved='1'",
};

START_TEST(every_op_that_expands_alike_has_a_case) {
    char *all = text_join(&arena, &(Strings){(const char **)expanding_alike, COUNT_OF(expanding_alike), 0}, " ");
    for (int i = 0; op_at(i); i++) {
        const OpDef *op = op_at(i);
        if (op->expand && op->traits & OP_EXPANDS_ALIKE && !(op->traits & OP_INTERNAL))
            ck_assert_msg(strstr(all, TEXT("=%s(", op->name)) || strstr(all, TEXT("type='%s'", op->name)),
                          "%s has no case", op->name);
    }
}

START_TEST(an_expansion_holds_for_other_sizes) {
    const Model *model = load_text(xml_of(25, TEXT("x:1,N,8; %s", expanding_alike[_i])));
    Runner runner;
    Random random = {3};
    OK(runner_open(&runner, model, &(RunOptions){.threads = 1}, &error));
    for (int i = 0; i < ORDINARY_LENGTHS; i++) {
        const Tensor *inputs = inputs_for(model, lengths[i], &random);
        context_seed(runner.context, 0);
        OK(context_run(runner.context, inputs, &runner.results, &error));
        ck_assert_msg(!distance(run_on(model, (RunOptions){.threads = 1}, inputs), &runner), "%s: at a length of %d",
                      expanding_alike[_i], lengths[i]);
    }
    ck_assert_msg(context_counts(runner.context).plans_rebound >= 3, "%s is not rebound", expanding_alike[_i]);
}

/* The two lengths are equal for the first plans, and a fusion rests on that. */
START_TEST(sizes_that_were_equal_may_part) {
    const Model *model = load_text(xml_of(22, "x:N,8; z:M,8; w:8,8=?; m=MatMul(x w); a=Add(m z); y=Relu(a)"));
    static const int pairs[][2] = {{5, 5}, {6, 6}, {7, 7}, {1, 7}, {7, 1}, {9, 9}};
    Runner runner;
    Random random = {1};
    OK(runner_open(&runner, model, &(RunOptions){.threads = 1}, &error));
    for (int i = 0; i < COUNT_OF(pairs); i++) {
        Tensor inputs[] = {random_tensor(SHAPE(pairs[i][0], 8), &random),
                           random_tensor(SHAPE(pairs[i][1], 8), &random)};
        OK(context_run(runner.context, inputs, &runner.results, &error));
        ck_assert(distance(run_on(model, (RunOptions){.reference = true}, inputs), &runner) <= FP32_ERROR);
    }
    ck_assert_int_eq(context_counts(runner.context).plans_rebound, 2);

    Tensor misfits[] = {random_tensor(SHAPE(3, 8), &random), random_tensor(SHAPE(4, 8), &random)};
    ck_assert(!context_run(runner.context, misfits, &runner.results, &error));
    CONTAINS(error.message, "Add");
}

START_TEST(an_input_that_decides_shapes_may_vary_too) {
    const Model *model = load_text(xml_of(22, "x:40; n:i64:1; zero:i64:1=0; c=Slice(x zero n); y=ReduceSum(c)"));
    Runner runner;
    Tensor ones = {TYPE_F32, SHAPE(40), NEW_ARRAY(&arena, float, 40)};
    for (int i = 0; i < 40; i++) tensor_set(&ones, i, 1);
    OK(runner_open(&runner, model, &(RunOptions){.threads = 1}, &error));
    for (int64_t count = 10; count < 20; count++) {
        OK(context_run(runner.context, (Tensor[]){ones, {TYPE_I64, SHAPE(1), &count}}, &runner.results, &error));
        ck_assert_double_eq(tensor_get(runner.results.items, 0), (double)count);
    }
    ck_assert_int_eq(context_counts(runner.context).plans_made, 2);
}

START_TEST(sizes_that_return_keep_what_follows_from_them) {
    const Model *model = load_text(xml_of(22, "x:1,N,8; " UNSQUEEZED
                                              "z:i64:=0; r=Range(z n one); ax:i64:1=1; c=Unsqueeze(r ax); d=Sub(c r); "
                                              "f=Cast(d) to='1'; y=MatMul(f x)"));
    static const int returning[] = {300, 301, 302, 302, 302};
    Runner runner;
    Random random = {1};
    OK(runner_open(&runner, model, &(RunOptions){.threads = 1}, &error));
    for (int i = 0; i < COUNT_OF(returning); i++) {
        OK(context_run(runner.context, inputs_for(model, returning[i], &random), &runner.results, &error));
        if (i >= 2) ck_assert_str_eq(steps_of(&runner), i == 2 ? "Sub Cast MatMul" : "MatMul");
    }
    ck_assert_int_eq(context_counts(runner.context).plans_made, 3);
}

/* A crop gets a plan for each size, and a program keeps sixteen. */
START_TEST(old_plans_are_evicted) {
    const Model *model = load_text(xml_of(22, "x:1,N,8; p:i64:6=0 -1 0 0 2 0; r=Pad(x p); w:8,8=?; y=MatMul(r w)"));
    Runner runner;
    Random random = {1};
    OK(runner_open(&runner, model, &(RunOptions){.threads = 1}, &error));
    for (int i = 0; i < 20; i++) {
        const Tensor *inputs = inputs_for(model, i == 18 ? 20 : i == 19 ? 3 : 3 + i, &random);
        OK(context_run(runner.context, inputs, &runner.results, &error));
        ck_assert(distance(run_on(model, (RunOptions){.reference = true}, inputs), &runner) <= FP32_ERROR);
    }
    ck_assert_int_eq(context_counts(runner.context).plans_made, 19);
}

void add_rebinding_tests(TCase *tests) {
    tcase_add_test(tests, every_op_that_expands_alike_has_a_case);
    tcase_add_loop_test(tests, an_expansion_holds_for_other_sizes, 0, COUNT_OF(expanding_alike));
    tcase_add_loop_test(tests, each_length_gets_its_own_answer, 0, COUNT_OF(models));
    tcase_add_test(tests, sizes_that_were_equal_may_part);
    tcase_add_test(tests, an_input_that_decides_shapes_may_vary_too);
    tcase_add_test(tests, sizes_that_return_keep_what_follows_from_them);
    tcase_add_test(tests, old_plans_are_evicted);
}
