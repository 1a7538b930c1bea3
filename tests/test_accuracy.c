/* compare and tune. */
#include "formats/arrays.h"
#include "support.h"

enum { LAYERS = 100, WIDTH = 16 };

/* With `balanced`, each column sums to zero, so that an offset common to all features cancels. */
static char *layer_weights(Random *random, bool balanced) {
    double weights[WIDTH][WIDTH], sums[WIDTH] = {0};
    Strings numbers = {0};
    for (int i = 0; i < WIDTH * WIDTH; i++)
        sums[i % WIDTH] += weights[i / WIDTH][i % WIDTH] = 0.02 * random_normal(random);
    for (int i = 0; i < WIDTH * WIDTH; i++)
        PUSH(&arena, numbers, TEXT("%.9g", weights[i / WIDTH][i % WIDTH] - (balanced ? sums[i % WIDTH] / WIDTH : 0)));
    return text_join(&arena, &numbers, " ");
}

/* A large offset that cancels in fp32: inside the product, or in a subtraction after it. */
static char *planted_layer(int i, bool inside) {
    if (inside) return TEXT("s%d=Add(h%d offset); m%d=MatMul(s%d w%d)", i, i, i, i, i);
    return TEXT("s%d=Add(h%d offset); p%d=MatMul(s%d w%d) name='m%d'; e%d=Einsum(row w%d) equation='j,jk'; m%d=Sub(p%d "
                "e%d) name='back%d'",
                i, i, i, i, i, i, i, i, i, i, i, i);
}

START_TEST(planted_faults_are_found_and_fixed) {
    Random random = {(uint64_t)_i};
    int planted[] = {(int)random_below(&random, LAYERS / 2), LAYERS / 2 + (int)random_below(&random, LAYERS / 2)};
    Strings items = {0};
    PUSH(&arena, items, "h0:N,16; offset:=512; row:16=512");
    for (int i = 0; i < LAYERS; i++) {
        bool faulty = i == planted[0] || i == planted[1];
        PUSH(&arena, items,
             TEXT("w%d:16,16=%s; %s; h%d=Add(h%d m%d)", i, layer_weights(&random, faulty && _i % 2),
                  faulty ? planted_layer(i, _i % 2) : TEXT("m%d=MatMul(h%d w%d)", i, i, i), i + 1, i, i));
    }
    write_text("m.xml", xml_of(22, text_join(&arena, &items, "; ")));
    const char *common = TEXT("$T/m.xml --shape h0=48x16 --seed %d --no-protect offset --json", _i);
    const json_t *nodes =
        json_object_get(json_loads(succeed(TEXT("$B compare %s --per-node", common)), 0, NULL), "nodes");
    char *worst = TEXT(" %s %s ", json_string_value(json_object_get(json_array_get(nodes, 0), "name")),
                       json_string_value(json_object_get(json_array_get(nodes, 1), "name")));
    for (int i = 0; i < 2; i++) CONTAINS(worst, TEXT(" m%d ", planted[i]));

    ck_assert_int_eq(shell(TEXT("$B compare %s --max-error 0.03", common)).status, 1);
    const char *result = succeed(TEXT("$B tune %s --max-error 0.03 --save-policy $T/p.xml", common));
    ck_assert_msg(json_at(result, "bf16_products") >= 95 && json_at(result, "passes") <= 16 &&
                      json_at(result, "held_out") > 0,
                  "%s", result);
    succeed(TEXT("$B compare %s --max-error 0.03 --policy $T/p.xml", common));
}

static const char *text_at(const char *json, const char *path) {
    return json_string_value(json_find(json, path));
}

static void save_sample(const char *file, const char *name, Tensor tensor) {
    OK(npz_write_file(scratch(file), &(Tensors){&(NamedTensor){name, tensor}, 1}, &error));
}

/* At 1000, bf16 steps by 4. Fusion never stores the sum, but the file does. */
START_TEST(a_rounding_that_fusion_skips_counts) {
    write_text("m.xml", xml_of(22, "x:8,8; w:8,8=?; c:=1000; m=MatMul(x w); a=Add(m c); s=Sub(a c); y=MatMul(s w)"));
    const char *command = "$B compare $T/m.xml --no-protect all --max-error 0.05 --per-node --json";
    Outcome anywhere = shell(command);
    ck_assert(anywhere.status == 1 && json_at(anywhere.out, "outputs.0.as_written") > 0.5);
    ck_assert(json_at(anywhere.out, "outputs.0.as_executed") < 0.01);
    ck_assert_str_eq(text_at(anywhere.out, "nodes.0.name"), "s");
    ck_assert(json_at(succeed(TEXT("%s --deploy here", command)), "outputs.0.relative_l2") < 0.01);

    succeed("$B tune $T/m.xml --no-protect all --seed 1 --max-error 0.05 -o $T/o.xml");
    succeed("$B compare $T/m.xml $T/o.xml --no-fuse --seed 1 --max-error 0.05");
}

/* The second half of y is small, and comes from a sum that cancels. */
#define UNEVEN                                                                                                         \
    "x:16,8; w:8,8=?; big:=512; a=Add(x big); p=MatMul(a w); k:1,8=512; e=MatMul(k w); bad=Sub(p e); g=MatMul(x w); "  \
    "huge:=1e4; good=Mul(g huge); y=Concat(good bad) axis='1'; >y; >bad"
#define LIFTED "$T/m.xml --no-protect all --seed 1 "

START_TEST(limits_hold_for_chosen_outputs_and_slices) {
    write_text("m.xml", xml_of(22, UNEVEN));
    ck_assert_int_eq(shell("$B compare " LIFTED "--max-error 0.02").status, 1);
    succeed("$B compare " LIFTED "--max-error 0.02 --outputs y");
    succeed("$B compare " LIFTED "--max-error 0.02 --max-error bad=100");
    succeed("$B compare " LIFTED "--max-error 'y[...,:8]=0.02'");

    const char *result = shell("$B compare " LIFTED "--max-error 'y[:,8:]=0.02' --json").out;
    CONTAINS(text_at(result, "missed"), "y[:,8:]");
    ck_assert_double_eq(json_at(result, "outputs.2.relative_l2"), json_at(result, "outputs.1.relative_l2"));
    CONTAINS(shell("$B compare " LIFTED "--max-error 'y[:,99:]=1'").err, "is nothing of");
    CONTAINS(shell("$B compare " LIFTED "--outputs bda").err, "did you mean \"bad\"");

    succeed("$B tune " LIFTED "--max-error 'y[:,8:]=0.02' --save-policy $T/p.xml");
    CONTAINS(succeed("$B $T/m.xml --policy $T/p.xml --dump"), "node g MatMul bf16");
}

START_TEST(a_cost_needs_no_limit) {
    write_text("m.xml", xml_of(22, UNEVEN));
    ck_assert(json_at(succeed("$B tune " LIFTED "--max-cost 0 --json"), "pinned_nodes") == 0);
    const char *result = succeed("$B tune " LIFTED "--max-cost 0.4 --json");
    ck_assert(json_at(result, "cost") <= 0.4 && json_at(result, "outputs.1.relative_l2") < 0.02);
    ck_assert(!json_at(result, "all_fp32"));
}

#define FAULTY_BODY                                                                                                    \
    "<op type='MatMul' name='fine' in='%s w' out='f'/><op type='Add' in='f big' out='a'/>"                             \
    "<op type='MatMul' name='faulty' in='a v' out='r'/>"

/* Each column of v sums to zero, so the offset cancels inside the product. */
static void write_nested(const char *owner) {
    char *xml = xml_of(22, "x:8,8; w:8,8=?; big:=512; yes:bool:=1; two:i64:=2; y=Identity(x)");
    const char *weight = TEXT("<const name='v' type='f32' shape='8,8'>%s</const>",
                              "1 0 0 0 0 0 0 -1 -1 1 0 0 0 0 0 0 0 -1 1 0 0 0 0 0 0 0 -1 1 0 0 0 0 0 0 0 -1 1 0 0 0 0 "
                              "0 0 0 -1 1 0 0 0 0 0 0 0 -1 1 0 0 0 0 0 0 0 -1 1");
    *strstr(xml, "<op") = 0;
    write_text("m.xml", TEXT("%s%s%s<output name='y' type='f32' shape='8,8'/></model>", xml, weight, owner));
}

START_TEST(blame_and_tuning_reach_inside) {
    const char *owners[] = {
        TEXT("<op type='If' in='yes' out='y'><attribute name='then_branch' type='graph'><graph>" FAULTY_BODY
             "<output name='r'/></graph></attribute>"
             "<attribute name='else_branch' type='graph'><graph><op type='Neg' in='x' out='r'/><output "
             "name='r'/></graph></attribute></op>",
             "x"),
        TEXT("<op type='Loop' in='two yes x' out='y'><attribute name='body' type='graph'><graph><input name='i' "
             "type='i64' shape=''/>"
             "<input name='c' type='bool' shape=''/><input name='h' type='f32' shape='8,8'/>" FAULTY_BODY
             "<output name='c'/><output name='r'/></graph></attribute></op>",
             "h"),
    };
    write_nested(owners[_i]);
    const char *result = succeed("$B compare " LIFTED "--per-node --json");
    ck_assert_str_eq(text_at(result, "nodes.0.name"), "faulty");
    ck_assert(json_at(result, "nodes.0.by_gradient") == (_i == 0));

    result = succeed("$B tune " LIFTED "--max-error 0.05 --json");
    ck_assert_msg(json_at(result, "bf16_products") == 1, "%s", result);
}

/* 1 + 2^-9 is above 1 in fp32 alone. */
START_TEST(other_shapes_never_pass) {
    write_text("m.xml", xml_of(22, "x:1,8; w:8,1=0.125; one:=1; m=MatMul(x w); g=Greater(m one); y=NonZero(g)"));
    succeed("mkdir $T/in");
    for (int i = 0; i < 3; i++) {
        float each = i == 1 ? 1 + 0x1p-9F : 2;
        save_sample(TEXT("in/%d.npz", i), "x",
                    (Tensor){TYPE_F32, SHAPE(1, 8), (float[]){each, each, each, each, each, each, each, each}});
    }
    Outcome outcome = shell("$B compare $T/m.xml --inputs $T/in --json");
    ck_assert(outcome.status == 1 && json_is_null(json_find(outcome.out, "outputs.0.max_error")));
    CONTAINS(text_at(outcome.out, "missed"), "[2,1] in fp32 and [2,0]");
    CONTAINS(text_at(outcome.out, "outputs.0.worst_sample"), "in/1.npz");
}

START_TEST(a_chaotic_model_is_called_so) {
    write_text("m.xml", xml_of(22, TEXT("x:8,8; k:=%s; a=Mul(x k); s=Sin(a); y=MatMul(s s)", _i ? "1e6" : "1")));
    const char *result = shell("$B compare $T/m.xml --json").out;
    ck_assert(json_at(result, "chaotic") == _i && json_at(result, "outputs.0.noise_floor") > 0);
}

/* Only the third step's sum, 3 (1 + 2^-7), needs more than eight bits. */
START_TEST(a_generation_is_compared_step_by_step) {
    write_text("m.xml", xml_of(22, "x:1,1; sum:1,1; one:1,1=1; next=Add(sum x); y=MatMul(next one); >y; >next"));
    save_sample("x.npz", "x", (Tensor){TYPE_F32, SHAPE(1, 1), &(float){1 + 0x1p-7F}});
    const char *result = succeed("$B compare $T/m.xml --inputs $T/x.npz --carry next=sum --steps 4 --json");
    ck_assert_str_eq(text_at(result, "outputs.0.worst_sample"), "step 3");
}

START_TEST(like_outputs_share_a_row) {
    write_text("m.xml", xml_of(22, "x:8,8; y0=MatMul(x x); y1=Neg(y0); y2=Neg(y1); y10=Neg(y2); >y0; >y1; >y2; >y10"));
    CONTAINS(succeed("$B compare $T/m.xml"), "\ny* (worst of 4) ");
}

/* All 64 rows are chosen, so the second product has 4 times the work of the first. */
START_TEST(work_is_counted_in_a_run) {
    write_text("m.xml", xml_of(22, "x:64,8; c:bool:64; u:8,32=?; w:32,32=?; z:i64:1=0; h=MatMul(x u); i=NonZero(c); "
                                   "j=Squeeze(i z); r=Gather(h j); y=MatMul(r w)"));
    CONTAINS(succeed("$B $T/m.xml -o $T/o.xml"), "as a guess");
    Random random = {1};
    Bytes bytes;
    Tensor x = random_tensor(SHAPE(64, 8), &random);
    OK(npy_format(&x, &arena, &bytes, &error));
    FILE *file = fopen(scratch("x.npy"), "w");
    fwrite(bytes.data, 1, bytes.size, file);
    fclose(file);

    Outcome outcome = shell("$B $T/m.xml --fp32-nodes y --input x=$T/x.npy");
    CONTAINS(outcome.out, "20.0% of the multiply-adds on these inputs");
    CONTAINS(outcome.err, "made up, such as \"c\"");
}

START_TEST(made_up_inputs_take_the_blame) {
    write_text("m.xml", xml_of(22, "s:i64:2; x:4; y=Reshape(x s)"));
    CONTAINS(shell("$B bench $T/m.xml").err, "the made-up inputs may be at fault");
}

void add_accuracy_tests(TCase *tests) {
    tcase_add_loop_test(tests, blame_and_tuning_reach_inside, 0, 2);
    tcase_add_loop_test(tests, a_chaotic_model_is_called_so, 0, 2);
    tcase_add_loop_test(tests, planted_faults_are_found_and_fixed, 0, 6);
    tcase_add_test(tests, a_rounding_that_fusion_skips_counts);
    tcase_add_test(tests, limits_hold_for_chosen_outputs_and_slices);
    tcase_add_test(tests, a_cost_needs_no_limit);
    tcase_add_test(tests, other_shapes_never_pass);
    tcase_add_test(tests, a_generation_is_compared_step_by_step);
    tcase_add_test(tests, like_outputs_share_a_row);
    tcase_add_test(tests, work_is_counted_in_a_run);
    tcase_add_test(tests, made_up_inputs_take_the_blame);
}
