/* Continues a prompt greedily, with a decoder as optimum exports it. Tokens come and go as numbers. */
#include <bf16rewrite.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_TOKENS = 4096 };

static int64_t tokens[MOST_TOKENS], positions[MOST_TOKENS], ones[MOST_TOKENS];

static void check(bf16r_error *error) {
    if (!error) return;
    fprintf(stderr, "%s\n", bf16r_error_message(error));
    exit(1);
}

/* Runs the tokens from `first` up to `end`, and returns the likeliest one after them. */
static int64_t step(bf16r_context *context, int64_t first, int64_t end) {
    check(bf16r_set_input(context, "input_ids", BF16R_I64, 2, (int64_t[]){1, end - first}, tokens + first));
    check(bf16r_set_input(context, "position_ids", BF16R_I64, 2, (int64_t[]){1, end - first}, positions + first));
    check(bf16r_set_input(context, "attention_mask", BF16R_I64, 2, (int64_t[]){1, end}, ones));
    check(bf16r_run(context));

    const int64_t *dims;
    const void *data;
    check(bf16r_get_output(context, "logits", NULL, NULL, &dims, &data));
    const float *logits = (const float *)data + (dims[1] - 1) * dims[2];
    int64_t best = 0;
    for (int64_t token = 1; token < dims[2]; token++)
        if (logits[token] > logits[best]) best = token;
    return best;
}

int main(int argc, char **argv) {
    int64_t length = argc - 3, wanted = argc > 3 ? strtol(argv[2], NULL, 10) : 0;
    if (wanted < 1 || wanted > MOST_TOKENS - length) {
        fprintf(stderr, "usage: generate MODEL COUNT TOKEN..., with at most %d tokens in all\n", MOST_TOKENS);
        return 2;
    }
    for (int64_t i = 0; i < length; i++) tokens[i] = strtol(argv[3 + i], NULL, 10);
    for (int64_t i = 0; i < MOST_TOKENS; i++) {
        positions[i] = i;
        ones[i] = 1;
    }

    bf16r_model *model, *low;
    bf16r_context *context;
    check(bf16r_model_load(argv[1], &model));
    check(bf16r_rewrite(model, NULL, &low));
    check(bf16r_context_new(low, 0, &context));
    check(bf16r_carry(context, "present.*", "past_key_values.*"));

    for (int64_t first = 0; wanted > 0; wanted--) {
        tokens[length] = step(context, first, length);
        printf("%lld%s", (long long)tokens[length], wanted > 1 ? " " : "\n");
        fflush(stdout);
        first = length++;
    }

    bf16r_context_free(context);
    bf16r_model_free(low);
    bf16r_model_free(model);
    return 0;
}
