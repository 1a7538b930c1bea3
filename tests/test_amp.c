/* The pass: golden models, Paddle's cases, and the minimum cut against brute force.
 * A golden model states its options, its bf16 nodes and its casts itself. UPDATE_GOLDEN=1 rewrites only the dumps. */
#include "support.h"

#include <err.h>
#include <glob.h>
#include <stdlib.h>

static glob_t goldens;

static char *stated(const char *xml, const char *key) {
    const char *start = strstr(strstr(xml, "<?test"), TEXT("%s=\"", key)) + strlen(key) + 2;
    return arena_strndup(&arena, start, strcspn(start, "\""));
}

START_TEST(golden) {
    const char *path = goldens.gl_pathv[_i], *xml = read_text(path), *options = stated(xml, "options");
    const char *dump_path = TEXT("%.*s.dump", (int)strlen(path) - 4, path);
    if (getenv("UPDATE_GOLDEN")) succeed(TEXT("$B %s %s --dump > %s", path, options, dump_path));
    char *dump = succeed(TEXT("$B %s %s --dump", path, options));
    ck_assert_str_eq(dump, read_text(dump_path));
    char *lowered =
        text_trim(&arena, succeed(TEXT("awk '$1 == \"node\" && $4 == \"bf16:\" {printf \"%%s \", $2}' %s", dump_path)));
    ck_assert_msg(!strcmp(lowered, stated(xml, "bf16")), "%s lowers: %s", path, lowered);
    ck_assert_msg(strstr(dump, TEXT("\ncasts %s\n", stated(xml, "casts"))), "%s: %s", path, dump);
    /* A second rewrite changes nothing, also after a trip through both formats. */
    succeed(TEXT("$B %s %s -o $T/a.onnx && $B convert $T/a.onnx -o $T/a.xml && $B $T/a.xml %s -o $T/b.onnx && cmp "
                 "$T/a.onnx $T/b.onnx",
                 path, options, options));
    if (!*stated(xml, "max-error")) return;
    succeed(TEXT("$B compare %s $T/a.onnx --max-error %s", path, stated(xml, "max-error")));
    succeed(TEXT("$B %s %s --simulate -o $T/s.onnx && $B compare $T/a.onnx $T/s.onnx --no-fuse --max-error 1e-3", path,
                 options));
}

static const struct {
    const char *options, *op;
    Precision precision;
} paddle_cases[] = {
    {"", "Exp", PRECISION_FP32},
    {"", "Add", PRECISION_LOW},
    {"", "LSTM", PRECISION_FP32},
    {"bf16-ops=exp", "Exp", PRECISION_LOW},
    {"bf16-ops=tanh", "Tanh", PRECISION_LOW},
    {"bf16-ops=lstm", "LSTM", PRECISION_LOW},
    {"bf16-ops=reshape2", "Reshape", PRECISION_LOW},
    {"fp32-ops=elementwise_add", "Add", PRECISION_FP32},
    {"fp32-ops=matmul_v2", "MatMul", PRECISION_FP32},
    {"fp32-ops=lstm", "LSTM", PRECISION_FP32},
    {"fp32-ops=reshape2", "Reshape", PRECISION_FP32},
};

START_TEST(paddle_lists) {
    Rewrite rewrite;
    rewritten(load_text(xml_of(22, "x:2,2; w:2,2=?; s:i64:3=1 2 2; g:1,8,2=?; a=MatMul(x w); b=Add(a w); c=Exp(b); "
                                   "d=Tanh(c); e=Reshape(d s); y=LSTM(e g g) hidden_size='2'")),
              TEXT("preset=paddle %s", paddle_cases[_i].options), &rewrite);
    const Decision *decision = rewrite.decisions.items;
    while (strcmp(decision->node->type, paddle_cases[_i].op) != 0) decision++;
    ck_assert_int_eq(decision->precision, paddle_cases[_i].precision);
}

START_TEST(paddle_network) {
    Rewrite rewrite;
    Model *model = rewritten(load_text(xml_of(22, "t:3,3=3.2; u:3,3=-2.7; <guard>; s=Add(t u); inside=Mul(s t); "
                                                  "</guard>; r=Add(t u); outside=Mul(r t); >inside; >outside")),
                             "preset=paddle bf16-ops=elementwise_add rounding=truncate", &rewrite);
    uint16_t weight[9];
    constant_read(model->graph->first->inputs[0]->constant, weight);
    ck_assert_uint_eq(weight[0], 0x404C);
    ck_assert(rewrite.decisions.items[1].precision == PRECISION_LOW &&
              rewrite.decisions.items[3].precision == PRECISION_FP32);
    const Runner *runner = run_seeded(model, (RunOptions){0});
    for (int i = 0; i < 2; i++) ck_assert_double_eq_tol(tensor_get(&runner->results.items[i], 8), 1.6, 0.016);
}

enum { NODES = 11 };

/* Tensor 0 is the input, tensor i + 1 is node i's result, and the last is the output. Bit i of `bf16` is node i. */
static int cast_elements(const int *first, const int *second, const int *sizes, unsigned bf16) {
    int total = 0;
    for (int tensor = 0; tensor <= NODES; tensor++) {
        bool made = tensor && bf16 >> (tensor - 1) & 1, crosses = tensor == NODES && made;
        for (int node = 0; node < NODES; node++)
            crosses |= (first[node] == tensor || second[node] == tensor) && (bf16 >> node & 1) != made;
        total += crosses ? sizes[tensor] : 0;
    }
    return total;
}

START_TEST(minimum_cut_is_minimal) {
    Random random = {(uint64_t)_i};
    int first[NODES], second[NODES], sizes[NODES + 1] = {1};
    unsigned fixed = 0, gray = 0, chosen = 0;
    char *text = "t0:1,1; w:1,1=1";
    for (int node = 0; node < NODES; node++) {
        int kind = (int)random_below(&random, 5), a = first[node] = (int)random_below(&random, node + 1);
        second[node] = kind < 2 ? a : (int)random_below(&random, node + 1);
        sizes[node + 1] = sizes[a] + (kind < 2 ? 0 : sizes[second[node]]);
        text = kind < 2 ? TEXT(kind ? "%s; t%d=Exp(t%d)" : "%s; t%d=MatMul(t%d w)", text, node + 1, a)
                        : TEXT("%s; t%d=Concat(t%d t%d) axis='0'", text, node + 1, a, second[node]);
        fixed |= (unsigned)!kind << node;
        gray |= (unsigned)(kind >= 2) << node;
    }
    Rewrite rewrite;
    rewritten(load_text(xml_of(22, text)), "no-protect=all", &rewrite);
    for (int node = 0; node < NODES; node++)
        chosen |= (unsigned)(rewrite.decisions.items[node].precision == PRECISION_LOW) << node;
    int cost = cast_elements(first, second, sizes, chosen);
    ck_assert((chosen & ~gray) == fixed && rewrite.placed.bytes == 4.0 * cost);
    for (unsigned other = 0; other < 1U << NODES; other++) {
        int rival = (other & ~gray) == fixed ? cast_elements(first, second, sizes, other) : cost + 1;
        /* A tie goes to fp32. */
        if (rival < cost || (rival == cost && chosen & ~other)) ck_abort_msg("%s: %x beats %x", text, other, chosen);
    }
}

void add_amp_tests(TCase *tests) {
    if (glob("tests/golden/*.xml", 0, NULL, &goldens)) errx(1, "run the tests from the project's root");
    tcase_add_loop_test(tests, golden, 0, (int)goldens.gl_pathc);
    tcase_add_loop_test(tests, paddle_lists, 0, COUNT_OF(paddle_cases));
    tcase_add_test(tests, paddle_network);
    tcase_add_loop_test(tests, minimum_cut_is_minimal, 0, 100);
}
