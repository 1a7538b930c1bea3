/* Learning, from end to end. */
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

void add_learning_tests(TCase *tests) {
    tcase_add_test(tests, digits_learn_in_bf16);
    tcase_add_test(tests, sgd_follows_the_formula);
    tcase_add_test(tests, training_stops_cleanly);
    tcase_add_test(tests, axis_broadcast_has_a_gradient);
}
