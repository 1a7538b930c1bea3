/* compare and tune. */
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

void add_accuracy_tests(TCase *tests) {
    tcase_add_loop_test(tests, planted_faults_are_found_and_fixed, 0, 6);
}
