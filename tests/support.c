/* Test helpers. */
#include "support.h"

#include "base/file.h"
#include "base/output.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

Arena arena;
Error error;

const char *scratch(const char *name) {
    if (!getenv("T")) setenv("T", mkdtemp(TEXT("%s/XXXXXX", getenv("TEST_ROOT"))), 1);
    return TEXT("%s/%s", getenv("T"), name);
}

const char *write_text(const char *name, const char *text) {
    Output output;
    OK(output_open(&output, scratch(name), &error));
    fputs(text, output.stream);
    OK(output_commit(&output, &error));
    return output.path;
}

char *read_text(const char *path) {
    Bytes bytes;
    OK(file_map(path, &bytes, &error));
    return arena_strndup(&arena, (const char *)bytes.data, bytes.size);
}

Outcome shell(const char *command) {
    const char *out = scratch(".out"), *err = scratch(".err");
    int status = system(TEXT("B=${BF16REWRITE:-build/bf16rewrite}; (%s) >%s 2>%s", command, out, err));
    return (Outcome){WEXITSTATUS(status), read_text(out), read_text(err)};
}

char *succeed(const char *command) {
    Outcome outcome = shell(command);
    ck_assert_msg(!outcome.status, "%s gave %d: %.1000s%.1000s", command, outcome.status, outcome.err, outcome.out);
    return outcome.out;
}

const json_t *json_find(const char *json, const char *path) {
    const json_t *at = json_loads(json, 0, NULL);
    Strings keys = {0};
    text_split(&arena, path, ".", &keys);
    for (int i = 0; i < keys.count; i++)
        at = json_is_array(at) ? json_array_get(at, strtoul(keys.items[i], NULL, 10))
                               : json_object_get(at, keys.items[i]);
    ck_assert_msg(at, "no \"%s\" in %.1500s", path, json);
    return at;
}

double json_at(const char *json, const char *path) {
    const json_t *at = json_find(json, path);
    if (json_is_boolean(at)) return json_is_true(at) ? 1 : 0;
    ck_assert_msg(json_is_number(at), "\"%s\" is no number in %.1500s", path, json);
    return json_number_value(at);
}

double last_epoch(const char *json, const char *key) {
    const json_t *epochs = json_object_get(json_loads(json, 0, NULL), "epochs");
    const json_t *number = json_object_get(json_array_get(epochs, json_array_size(epochs) - 1), key);
    ck_assert_msg(json_is_number(number), "there is no %s in %.1500s", key, json);
    return json_number_value(number);
}

static const char *random_numbers(const char *dims, Random *random) {
    Strings sizes = {0}, numbers = {0};
    long count = 1;
    text_split(&arena, dims, ",", &sizes);
    for (int i = 0; i < sizes.count; i++) count *= strtol(sizes.items[i], NULL, 10);
    while (count--) PUSH(&arena, numbers, TEXT("%.4f", 0.3 * random_normal(random)));
    return text_join(&arena, &numbers, " ");
}

static const char *tensor_xml(char *item, Random *random) {
    const char *name = strsep(&item, ":");
    char *dims = strsep(&item, "=");
    const char *type = strchr(dims, ':') ? strsep(&dims, ":") : "f32";
    if (!item) return TEXT("<input name='%s' type='%s' shape='%s'/>", name, type, dims);
    return TEXT("<const name='%s' type='%s' shape='%s'>%s</const>", name, type, dims,
                *item == '?' ? random_numbers(dims, random) : item);
}

char *xml_of(int opset, const char *shorthand) {
    Strings items = {0}, lines = {0}, outputs = {0};
    Random random = {7};
    const char *last = "";
    text_split(&arena, shorthand, ";", &items);
    for (int i = 0; i < items.count; i++) {
        char *item = arena_strdup(&arena, items.items[i]);
        if (*item == '>') {
            PUSH(&arena, outputs, item + 1);
        } else if (*item == '<' || item[strcspn(item, ":=")] == ':') {
            PUSH(&arena, lines, *item == '<' ? item : tensor_xml(item, &random));
        } else {
            last = strsep(&item, "=");
            const char *type = strsep(&item, "("), *inputs = strsep(&item, ")");
            PUSH(&arena, lines, TEXT("<op type='%s' in='%s' out='%s'%s/>", type, inputs, last, item));
        }
    }
    if (!outputs.count) text_split(&arena, last, " ", &outputs);
    for (int i = 0; i < outputs.count; i++) PUSH(&arena, lines, TEXT("<output name='%s'/>", outputs.items[i]));
    return TEXT("<model version='1' opset='%d'>\n%s\n</model>\n", opset, text_join(&arena, &lines, "\n"));
}

Model *load_text(const char *xml) {
    Model *model;
    OK(model_load_memory("test.xml", (Bytes){(const uint8_t *)xml, strlen(xml)}, &model, &error));
    return model;
}

Model *rewritten(const Model *model, const char *options, Rewrite *rewrite) {
    Policy *policy = NEW(&arena, Policy);
    Strings words = {0};
    Model *copy;
    text_split(&arena, options, " ", &words);
    for (int i = 0; i < words.count; i++) {
        OptionId option;
        char *name = arena_strdup(&arena, words.items[i]), *value = strchrnul(name, '=');
        if (*value) *value++ = 0;
        OK(policy_option_find(name, &option) && policy_add_list(policy, option, value, &error));
    }
    OK(model_copy(model, &copy, &error) &&
       amp_rewrite(copy, policy, (RewriteOptions){0}, rewrite ? rewrite : NEW(&arena, Rewrite), &error));
    return copy;
}

Runner *run_seeded(const Model *model, RunOptions options) {
    Runner *runner = NEW(&arena, Runner);
    Samples samples;
    Tensors arrays;
    OK(samples_open(&samples, model, NEW(&arena, SampleSource), &error) &&
       samples_read(&samples, 0, &arena, &arrays, &error));
    OK(runner_open(runner, model, &options, &error) && runner_feed(runner, &samples, 0, &arrays, &arena, &error));
    return runner;
}

Runner *run_on(const Model *model, RunOptions options, const Tensor *inputs) {
    Runner *runner = NEW(&arena, Runner);
    OK(runner_open(runner, model, &options, &error) && context_run(runner->context, inputs, &runner->results, &error));
    return runner;
}

Tensor random_tensor(Shape shape, Random *random) {
    Tensor tensor = {TYPE_F32, shape, NULL};
    OK(tensor_allocate(&tensor, &arena, &error));
    for (int64_t i = 0; i < shape_count(&shape); i++) tensor_set(&tensor, i, random_normal(random));
    return tensor;
}

double distance(const Runner *reference, const Runner *actual) {
    double worst = 0;
    ck_assert_int_eq(reference->results.count, actual->results.count);
    for (int i = 0; i < reference->results.count; i++) {
        Metrics metrics = {.name = ""};
        metrics_add(&metrics, &reference->results.items[i], &actual->results.items[i], &NO_LIMITS);
        worst = fmax(worst, metrics_error(&metrics));
    }
    return worst;
}

double worst_element(const Runner *reference, const Runner *actual) {
    double worst = 0;
    for (int i = 0; i < reference->results.count; i++) {
        const Tensor *want = &reference->results.items[i], *got = &actual->results.items[i];
        double largest = 0, off = 0;
        for (int64_t at = 0; at < shape_count(&want->shape); at++) {
            largest = fmax(largest, fabs(tensor_get(want, at)));
            off = fmax(off, fabs(tensor_get(got, at) - tensor_get(want, at)));
        }
        worst = fmax(worst, off / largest);
    }
    return worst;
}

char *steps_of(const Runner *runner) {
    StepInfos steps = context_steps(runner->context, &arena);
    Strings ops = {0};
    for (int i = 0; i < steps.count; i++)
        if (steps.items[i]->kind != STEP_CAST && steps.items[i]->kind != STEP_REORDER)
            PUSH(&arena, ops, TEXT("%s%s", steps.items[i]->op, steps.items[i]->fused_epilogue ? "+" : ""));
    return text_join(&arena, &ops, " ");
}
