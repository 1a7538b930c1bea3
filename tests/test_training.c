/* The losses, the update rules and the data of `train`. */
#include "formats/arrays.h"
#include "support.h"

#define ONE_SCORE "x:N,1; w:1,1=0.5; y=MatMul(x w)"
#define TWO_SCORES "x:N,1; w:1,2=0.5 -0.5; y=MatMul(x w)"
#define SGD "--optimizer sgd --learning-rate "

/* The first weight after five steps on three examples, and the last step's loss, from PyTorch with the schedules of the
 * transformers package. */
static const struct {
    const char *name, *model, *options;
    double weight, loss;
} runs[] = {
    {"Adam", ONE_SCORE, "--labels targets --loss mse --learning-rate 0.1", 0.057200, 0.572794},
    {"AdamW", ONE_SCORE, "--labels targets --loss mse --learning-rate 0.1 --weight-decay 0.5", 0.016933, 0.593013},
    {"decay in SGD", ONE_SCORE, "--labels targets --loss mse " SGD "0.1 --weight-decay 0.5", 0.419549, 0.571656},
    {"clipping", ONE_SCORE, "--labels targets --loss mse " SGD "0.1 --clip-norm 0.25", 0.171398, 0.651413},
    {"warm-up", ONE_SCORE, "--labels targets --loss mse " SGD "0.05 --warmup 2 --schedule linear", -0.229606, 1.142951},
    {"cosine", ONE_SCORE, "--labels targets --loss mse " SGD "0.05 --schedule cosine", -0.053837, 0.750856},
    {"one logit", ONE_SCORE, "--labels answers " SGD "0.1", -0.692291, 0.460967},
    {"one probability", ONE_SCORE "; p=Sigmoid(y)", "--labels answers " SGD "0.1", -0.692291, 0.460967},
    {"an ignored class", TWO_SCORES, "--labels classes " SGD "0.1", -0.794965, 0.232846},
};

/* Saves `count` of the three examples. */
static void write_examples(const char *name, int first, int count) {
    static float x[] = {2, -1, 3}, targets[] = {0, 1, 1}, answers[] = {0, 1, -100};
    static int64_t classes[] = {1, 0, -100};
    NamedTensor arrays[] = {{"x", {TYPE_F32, SHAPE(count, 1), x + first}},
                            {"targets", {TYPE_F32, SHAPE(count), targets + first}},
                            {"answers", {TYPE_F32, SHAPE(count), answers + first}},
                            {"classes", {TYPE_I64, SHAPE(count), classes + first}}};
    OK(npz_write_file(scratch(name), &(Tensors){arrays, COUNT_OF(arrays)}, &error));
}

START_TEST(steps_follow_pytorch) {
    succeed("mkdir $T/data");
    write_examples("data/a.npz", 0, 1);
    write_examples("data/b.npz", 1, 2);
    write_text("m.xml", xml_of(22, runs[_i].model));
    double loss = last_epoch(
        succeed(TEXT("$B train $T/m.xml --inputs $T/data --epochs 5 --json -o $T/o.xml %s", runs[_i].options)), "loss");
    Tensor weights = constant_stored(load_text(read_text(scratch("o.xml")))->graph->initializers.items[0]->constant);
    ck_assert_msg(fabs(tensor_get(&weights, 0) - runs[_i].weight) < 1e-5 && fabs(loss - runs[_i].loss) < 1e-5,
                  "%s: weight %g, loss %g", runs[_i].name, tensor_get(&weights, 0), loss);
}

/* The first two are wrong at the start. Whatever the third is, it does not count, even in a batch of its own. */
START_TEST(ignored_labels_are_not_scored) {
    write_examples("d.npz", 0, 3);
    write_text("m.xml", xml_of(22, _i ? ONE_SCORE : TWO_SCORES));
    const char *json = succeed(TEXT("$B train $T/m.xml --inputs $T/d.npz --labels %s --epochs 1 --batch-size 1 "
                                    "--learning-rate 0 --json -o $T/o.xml",
                                    _i ? "answers" : "classes"));
    double logit = _i ? 0.5 : 1;
    ck_assert_double_eq(last_epoch(json, "accuracy"), 0);
    ck_assert_double_eq_tol(last_epoch(json, "loss"), (log1p(exp(2 * logit)) + log1p(exp(logit))) / 2, 1e-6);
}

START_TEST(files_may_differ_in_length) {
    static float ones[] = {1, 1, 1}, zero = 0;
    succeed("mkdir $T/data");
    for (int length = 1; length <= 3; length += 2) {
        NamedTensor arrays[] = {{"x", {TYPE_F32, SHAPE(1, length), ones}}, {"t", {TYPE_F32, SHAPE(1), &zero}}};
        OK(npz_write_file(scratch(TEXT("data/%d.npz", length)), &(Tensors){arrays, COUNT_OF(arrays)}, &error));
    }
    write_text("m.xml", xml_of(22, "x:N,T; w:1,1=1; a:i64:1=1; s=ReduceSum(x a); y=MatMul(s w)"));
    const char *json =
        succeed("$B train $T/m.xml --inputs $T/data --labels t --loss mse --learning-rate 0 --json -o $T/o.xml");
    ck_assert_double_eq(last_epoch(json, "loss"), (1 + 9) / 2.0);
}

/* With momentum, the order of the examples shows in the weights. */
START_TEST(the_seed_decides_the_order) {
    write_examples("d.npz", 0, 3);
    write_text("m.xml", xml_of(22, ONE_SCORE));
    const char *command = "$B train $T/m.xml --inputs $T/d.npz --labels targets --loss mse --batch-size 1 -o $T/o.xml";
    char *results[3];
    for (int i = 0; i < COUNT_OF(results); i++) {
        succeed(TEXT("%s --seed %d", command, i % 2));
        results[i] = read_text(scratch("o.xml"));
    }
    ck_assert_str_ne(results[0], results[1]);
    ck_assert_str_eq(results[0], results[2]);
}

START_TEST(bad_labels_are_refused) {
    write_examples("d.npz", 0, 3);
    write_examples("ignored.npz", 2, 1);
    write_text("m.xml", xml_of(22, ONE_SCORE));
    CONTAINS(shell("$B train $T/m.xml --inputs $T/d.npz --labels x -o $T/o.xml").err, "d.npz: label 0 is 2");
    CONTAINS(shell("$B train $T/m.xml --inputs $T/ignored.npz --labels answers -o $T/o.xml").err, "nothing to learn");
}

void add_training_tests(TCase *tests) {
    tcase_add_loop_test(tests, steps_follow_pytorch, 0, COUNT_OF(runs));
    tcase_add_loop_test(tests, ignored_labels_are_not_scored, 0, 2);
    tcase_add_test(tests, files_may_differ_in_length);
    tcase_add_test(tests, the_seed_decides_the_order);
    tcase_add_test(tests, bad_labels_are_refused);
}
