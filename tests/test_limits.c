/* Each limit from both sides, and the limits that would judge nothing. */
#include "support.h"

/* The two models add their constants to zeros, so the outputs are known. */
typedef struct {
    const char *reference, *candidate, *limits;
    const char *miss; /* NULL if it passes */
} LimitCase;

#define VALUES(shape, numbers) "z:1; o:1=0; n=Mul(z o); k:" shape "=" numbers "; y=Add(n k)"
#define BEFORE(shape, numbers, rest) "z:1; o:1=0; n=Mul(z o); k:" shape "=" numbers "; h=Add(n k); " rest

static const LimitCase cases[] = {
    /* The error is 1/5, the cosine 21/sqrt(450) = 0.98995, and one element of two is off by a quarter. */
    {VALUES("2", "3 4"), VALUES("2", "3 3"), "--max-error 0.201"},
    {VALUES("2", "3 4"), VALUES("2", "3 3"), "--max-error 0.199", "an error of 0.2,"},
    {VALUES("2", "3 4"), VALUES("2", "3 3"), "--min-cosine 0.9899"},
    {VALUES("2", "3 4"), VALUES("2", "3 3"), "--min-cosine 0.99", "a cosine of 0.9899"},
    {VALUES("2", "3 4"), VALUES("2", "3 3"), "--rtol 0.251"},
    {VALUES("2", "3 4"), VALUES("2", "3 3"), "--rtol 0.249", "0.5 of its elements"},
    {VALUES("2", "3 4"), VALUES("2", "3 3"), "--atol 1"},
    {VALUES("2", "3 4"), VALUES("2", "3 3"), "--atol 0.99", "0.5 of its elements"},
    {VALUES("2", "3 4"), VALUES("2", "3 3"), "--etol 0.5"},
    {VALUES("2", "3 4"), VALUES("2", "3 3"), "--etol 0.49", "0.5 of its elements"},
    {VALUES("4", "3 4 nan nan"), VALUES("4", "3 3 nan nan"), "--etol 0.49", "0.5 of its elements"},
    {VALUES("2,2", "1 2 3 4"), VALUES("2,2", "1 2 4 3"), "--min-top1 0.5"},
    {VALUES("2,2", "1 2 3 4"), VALUES("2,2", "1 2 4 3"), "--min-top1 0.51", "agreement of 0.5"},

    /* One logit, and one probability. */
    {VALUES("1,1", "2"), VALUES("1,1", "-2"), "--min-top1 0.9", "agreement of 0.0"},
    {VALUES("4,1", "9 1 1 1"), VALUES("4,1", "9 -1 -1 -1"), "--min-top1 0.9", "agreement of 0.25"},
    {VALUES("2,1", "9 0.6"), VALUES("2,1", "8 0.4"), "--min-top1 1"},
    {VALUES("2,1", "0.9 0.6"), VALUES("2,1", "0.8 0.4"), "--min-top1 1", "agreement of 0.5"},
    {BEFORE("3,1", "9 1 1", "w:1,1=1; m=MatMul(h w); y=Squeeze(m)"),
     BEFORE("3,1", "9 -1 -1", "w:1,1=1; m=MatMul(h w); y=Squeeze(m)"), "--min-top1 0.9", "agreement of 0.33"},

    /* Two classes of two pixels each: the best pixel of each class stays, and the best class of each pixel does not. */
    {BEFORE("1,2,2", "1 2 3 4", "y=Softmax(h) axis='1'"), BEFORE("1,2,2", "3 4 1 2", "y=Softmax(h) axis='1'"),
     "--min-top1 0.1", "agreement of 0.0"},
    {BEFORE("1,2,2", "1 2 3 4", "w:2,2,1=1 0 0 1; c=Conv(h w); y=Neg(c)"),
     BEFORE("1,2,2", "3 4 1 2", "w:2,2,1=1 0 0 1; c=Conv(h w); y=Neg(c)"), "--min-top1 0.1", "agreement of 0.0"},
    {BEFORE("1,2,2", "1 2 3 4", "w:2,2=1 0 0 1; y=MatMul(h w)"),
     BEFORE("1,2,2", "3 4 1 2", "w:2,2=1 0 0 1; y=MatMul(h w)"), "--min-top1 1"},
    {BEFORE("1,2,2", "1 2 3 4", "w:2,2=1 0 0 1; m=MatMul(h w); y=Transpose(m) perm='0 2 1'"),
     BEFORE("1,2,2", "3 4 1 2", "w:2,2=1 0 0 1; m=MatMul(h w); y=Transpose(m) perm='0 2 1'"), "--min-top1 1"},

    /* Nothing to judge. */
    {VALUES("2", "nan nan"), VALUES("2", "nan nan"), "--max-error 1", "no finite element"},
    {VALUES("2", "inf inf"), VALUES("2", "inf inf"), "--min-cosine 0", "no finite element"},
    {VALUES("2", "nan 1"), VALUES("2", "nan 1"), "--max-error 0"},
    {VALUES("1,2", "nan 1"), VALUES("1,2", "nan 1"), "--min-top1 1", "no row without NaN"},
    {VALUES("0", ""), VALUES("0", ""), "--max-error 1", "empty in every sample"},
    {VALUES("0", "") "; >y; >n", VALUES("0", "") "; >y; >n", "--max-error 1"},
    {VALUES("0", "") "; >y; >n", VALUES("0", "") "; >y; >n", "--max-error y=1", "empty in every sample"},

    /* The output that is furthest above its limit. */
    {BEFORE("1", "1", "c:1=1; y=Add(n c); >h; >y"), BEFORE("1", "1.25", "c:1=1.5; y=Add(n c); >h; >y"),
     "--max-error 0.1", "\"y\" has an error of 0.5"},
};

START_TEST(a_limit_judges_or_fails) {
    const LimitCase *test = &cases[_i];
    write_text("a.xml", xml_of(22, test->reference));
    write_text("b.xml", xml_of(22, test->candidate));
    Outcome outcome = shell(TEXT("$B compare $T/a.xml $T/b.xml %s", test->limits));
    ck_assert_msg(outcome.status == (test->miss ? 1 : 0), "%s%s", outcome.out, outcome.err);
    if (test->miss) CONTAINS(outcome.out, test->miss);
}

START_TEST(a_miss_quotes_the_reading_that_governs) {
    const char *compare = "$B compare models/digits.xml --inputs models/digits-test.npz --json --max-error 1e-6";
    const char *json = shell(compare).out;
    double written = json_at(json, "outputs.0.as_written"), executed = json_at(json, "outputs.0.as_executed");
    ck_assert_str_ne(TEXT("%.3g", written), TEXT("%.3g", executed));
    CONTAINS(json, TEXT("an error of %.3g,", fmax(written, executed)));
    CONTAINS(shell(TEXT("%s --deploy here", compare)).out, TEXT("an error of %.3g,", executed));
}

void add_limit_tests(TCase *tests) {
    tcase_add_loop_test(tests, a_limit_judges_or_fails, 0, COUNT_OF(cases));
    tcase_add_test(tests, a_miss_quotes_the_reading_that_governs);
}
