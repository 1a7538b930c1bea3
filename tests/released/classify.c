/* Rewrites the digits model, prints the decisions, and classifies a drawn 1.
 * cc classify.c $(pkg-config --cflags --libs bf16rewrite) -o classify && ./classify digits.xml */
#include <bf16rewrite.h>
#include <stdio.h>
#include <stdlib.h>

static void check(bf16r_error *error) {
    if (!error) return;
    fprintf(stderr, "%s\n", bf16r_error_message(error));
    exit(1);
}

int main(int argc, char **argv) {
    bf16r_model *model, *rewritten;
    bf16r_policy *policy = bf16r_policy_new();
    check(bf16r_model_load(argc > 1 ? argv[1] : "digits.xml", &model));
    check(bf16r_policy_add(policy, "fp32-ops", "Gemm"));
    check(bf16r_rewrite(model, policy, &rewritten));

    const char *node, *reason;
    int is_bf16, best = 0;
    for (size_t i = 0; (node = bf16r_model_decision(rewritten, i, NULL, &is_bf16, &reason)); i++)
        printf("%s is %s: %s\n", node, is_bf16 ? "bf16" : "fp32", reason);

    float image[8][8] = {{0}}, probabilities[10];
    for (int row = 0; row < 8; row++) image[row][3] = image[row][4] = 1;
    bf16r_context *context;
    check(bf16r_context_new(rewritten, 0, &context));
    check(bf16r_set_input(context, "image", BF16R_F32, 4, (const int64_t[]){1, 1, 8, 8}, image));
    check(bf16r_set_output(context, "probabilities", probabilities, sizeof probabilities));
    check(bf16r_run(context));
    for (int digit = 0; digit < 10; digit++) best = probabilities[digit] > probabilities[best] ? digit : best;
    printf("the digit is %d\n", best);

    bf16r_context_free(context);
    bf16r_model_free(rewritten);
    bf16r_model_free(model);
    bf16r_policy_free(policy);
}
