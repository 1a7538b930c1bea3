/* Training, and tuning on planted faults. */
#include "formats/arrays.h"
#include "support.h"

#define TRAIN "$B train models/digits.xml --reinitialize --inputs models/digits-train.npz --labels labels "

START_TEST(digits_learn_in_bf16) {
    const char *command =
        TRAIN "--validation models/digits-test.npz --seed 1 --epochs 12 --learning-rate 0.002 --json -o $T/m.xml";
    double full = last_epoch(succeed(command), "validation_accuracy"),
           low = last_epoch(succeed(TEXT("%s --amp", command)), "validation_accuracy");
    ck_assert_msg(low >= 0.97 && fabs(low - full) <= 0.01, "bf16 reaches %g, and fp32 %g", low, full);
    succeed("! grep -q bf16 $T/m.xml");
}

START_TEST(sgd_follows_the_formula) {
    write_text("m.xml", xml_of(22, "x:N,1; w:1,1=1; b:1=0; p=MatMul(x w); y=Add(p b)"));
    NamedTensor arrays[] = {{"x", {TYPE_F32, SHAPE(1, 1), &(float){2}}}, {"t", {TYPE_F32, SHAPE(1, 1), &(float){0}}}};
    OK(npz_write_file(scratch("d.npz"), &(Tensors){arrays, 2, 2}, &error));
    succeed("$B train $T/m.xml --inputs $T/d.npz --labels t --loss mse --optimizer sgd --learning-rate 0.0625 "
            "--momentum 0.5 --epochs 2 --freeze b -o $T/o.xml");
    /* The gradient is 8 w: w goes to 1 - 8 / 16, then to 1 / 2 - (4 + 4) / 16. */
    CONTAINS(read_text(scratch("o.xml")), "name=\"w\" type=\"f32\" shape=\"1,1\">0<");
    CONTAINS(read_text(scratch("o.xml")), "name=\"b\" type=\"f32\" shape=\"1\">0<");
}

START_TEST(training_stops_cleanly) {
    Outcome diverged = shell(TRAIN "--optimizer sgd --learning-rate 1e15 -o $T/no.xml");
    ck_assert_int_eq(diverged.status, 3);
    CONTAINS(diverged.err, "not finite");
    CONTAINS(
        shell("mkfifo $T/f; " TRAIN "--epochs 9999 -o $T/m.xml > $T/f & (read line; kill -INT $!; cat) < $T/f; wait")
            .err,
        "has the weights of epoch");
    succeed("$B info $T/m.xml && ! ls $T/no.*");
}

START_TEST(axis_broadcast_has_a_gradient) {
    Tensors gradients = {0};
    write_text("m.xml", xml_of(6, "a:2,3,4; b:3; y=Sub(a b) broadcast='1' axis='1'"));
    succeed("$B grad $T/m.xml --seed 1 --bf16-ops Sub -o $T/g.npz");
    OK(npz_read_file(scratch("g.npz"), &arena, &gradients, &error));
    ck_assert(tensor_get(tensors_find(&gradients, "a"), 23) == 1 && tensor_get(tensors_find(&gradients, "b"), 2) == -8);
}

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
    const char *common = TEXT("$T/m.xml --shape h0=48x16 --seed %d --json", _i);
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

void add_learning_tests(TCase *tests) {
    tcase_add_test(tests, digits_learn_in_bf16);
    tcase_add_test(tests, sgd_follows_the_formula);
    tcase_add_test(tests, training_stops_cleanly);
    tcase_add_test(tests, axis_broadcast_has_a_gradient);
    tcase_add_loop_test(tests, planted_faults_are_found_and_fixed, 0, 6);
}
