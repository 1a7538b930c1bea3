/* Steps that several commands take. */
#include "base/file.h"
#include "cli/cli.h"
#include "kernels/cpu.h"

static bool rewrite_and_warn(Job *job, Model *model, const Policy *policy, RewriteOptions options) {
    if (!amp_rewrite(model, policy, options, &job->rewrite, &job->error)) return false;
    for (int i = 0; i < job->rewrite.warnings.count; i++) remark("warning", "%s", job->rewrite.warnings.items[i]);
    return true;
}

bool rewrite_in_place(Job *job, RewriteOptions options) {
    return rewrite_and_warn(job, job->model, &job->options.policy, options);
}

bool rewrite_copy(Job *job, const Policy *policy) {
    return copy_model(job->model, &job->rewritten, &job->error) &&
           rewrite_and_warn(job, job->rewritten, policy, (RewriteOptions){0});
}

bool open_samples(Job *job, bool optional) {
    const Values *inputs = &job->model->graph->inputs;
    for (int i = 0; !optional && !job->options.has_inputs && i < inputs->count; i++)
        if (!inputs->items[i]->constant)
            return FAIL_USAGE(
                &job->error,
                "input \"%s\", %s, is needed: give --inputs F.npz, --input NAME=F.npy, or --seed N to make one up",
                inputs->items[i]->name, describe_value(inputs->items[i], &job->arena));
    return samples_open(&job->samples, job->model, &job->options.inputs, &job->error);
}

const char *describe_samples(Job *job) {
    const Samples *samples = &job->samples;
    if (samples->made_up) return arena_printf(&job->arena, "made-up inputs (seed %.0f)", job->options.seed);
    return samples->count > 1 ? arena_printf(&job->arena, "%d samples in %s", samples->count, job->options.inputs.path)
                              : samples_name(samples, 0);
}

bool require_one_sample(Job *job) {
    return job->samples.count == 1 ||
           FAIL_USAGE(&job->error, "%s holds %d samples, and this command takes one; name its file",
                      job->options.inputs.path, job->samples.count);
}

bool run_first_sample(Job *job, bool inputs_optional) {
    Tensors arrays;
    return (!job->options.amp || rewrite_in_place(job, (RewriteOptions){0})) &&
           runner_open(&job->runners[0], job->model, &job->options.run, &job->error) &&
           open_samples(job, inputs_optional) && (inputs_optional || require_one_sample(job)) &&
           samples_read(&job->samples, 0, &job->arena, &arrays, &job->error) &&
           runner_feed(&job->runners[0], &job->samples, 0, &arrays, &job->arena, &job->error);
}

bool open_stepper(Job *job, bool inputs_optional) {
    return (!job->options.amp || rewrite_in_place(job, (RewriteOptions){0})) &&
           runner_open(&job->runners[0], job->model, &job->options.run, &job->error) &&
           open_samples(job, inputs_optional) &&
           stepper_open(&job->stepper, &job->runners[0], &job->samples, &job->options.carried, &job->error);
}

int steps_wanted(const Job *job) {
    return job->options.steps ? job->options.steps : job->samples.count;
}

static bool measure_errors(Job *job, MetricsList *metrics) {
    for (int sample = 0; sample < job->samples.count; sample++) {
        /* The last sample stays, to be timed. */
        Arena passing = {0}, *arena = sample + 1 < job->samples.count ? &passing : &job->arena;
        Tensors arrays;
        bool ok = samples_read(&job->samples, sample, arena, &arrays, &job->error);
        for (int side = 0; ok && side < 2; side++)
            ok = runner_feed(&job->runners[side], &job->samples, sample, &arrays, arena, &job->error);
        if (ok) {
            Tensors reference = runner_named_results(&job->runners[0], arena),
                    actual = runner_named_results(&job->runners[1], arena);
            ok = metrics_add_all(metrics, &reference, &actual, &job->options.limits, &job->arena, &job->error);
        }
        arena_free(&passing);
        if (!ok) return false;
    }
    return true;
}

bool compare_outputs(Job *job, MetricsList *metrics) {
    return runner_open(&job->runners[0], job->model, &job->options.run, &job->error) &&
           runner_open(&job->runners[1], job->rewritten, &job->options.run, &job->error) && open_samples(job, true) &&
           measure_errors(job, metrics);
}

const char *describe_bf16(void) {
    if (cpu_has_bf16()) return "native";
    return "not native: it halves the weights' memory and speeds up products of few rows, as in generating text, but "
           "not larger ones";
}

void note_emulation(void) {
    if (!cpu_has_bf16()) remark("note", "on this CPU (%s), bf16 is %s", cpu_isa_name(), describe_bf16());
}

void print_run_notes(Job *job, bool in_full) {
    Arena arena = {0};
    Strings said = {0};
    bool emulated = false;
    for (int i = 0; i < job->samples.notes.count; i++) remark("note", "%s", job->samples.notes.items[i]);
    for (int i = 0; i < COUNT_OF(job->runners) && job->runners[i].context; i++) {
        const Strings *warnings = context_warnings(job->runners[i].context);
        for (int j = 0; j < warnings->count; j++) {
            if (!strings_contain(&said, warnings->items[j])) remark("warning", "%s", warnings->items[j]);
            PUSH(&arena, said, warnings->items[j]);
        }
        emulated |= context_counts(job->runners[i].context).emulates_bf16;
    }
    if (in_full && job->samples.made_up && job->model->graph->inputs.count)
        remark("note", "ran on %s", describe_samples(job));
    if (in_full && emulated) note_emulation();
    arena_free(&arena);
}

bool save_rewritten(Job *job, const Model *model) {
    const char *path = job->options.output;
    bool lowered = false;
    for (int i = 0; i < job->rewrite.decisions.count; i++) lowered |= decision_lowers(&job->rewrite.decisions.items[i]);
    if (!save_model(model, path, true, &job->error)) return false;
    if (lowered && !job->options.simulate && path_has_suffix(path, ".onnx"))
        remark("note", "ONNX Runtime's CPU backend cannot execute bf16 files; `bf16rewrite run` can, and --simulate "
                       "writes one that any runtime can");
    return true;
}

bool refuse_overwriting(Job *job, const char *path) {
    const Options *options = &job->options;
    Strings sources = {0};
    const char *named[] = {options->inputs.path, options->output_gradients, options->validation};
    for (int i = 0; i < COUNT_OF(named); i++)
        if (named[i]) PUSH(&job->arena, sources, named[i]);
    for (int i = 0; i < options->paths.count; i++) PUSH(&job->arena, sources, options->paths.items[i]);
    for (int i = 0; i < options->policy_files.count; i++) PUSH(&job->arena, sources, options->policy_files.items[i]);
    for (int i = 0; i < job->model->files.count; i++) PUSH(&job->arena, sources, job->model->files.items[i].path);
    for (int i = 0; i < options->inputs.arrays.count; i++) {
        const char *text = options->inputs.arrays.items[i];
        PUSH(&job->arena, sources, strrchr(text, '=') ? strrchr(text, '=') + 1 : text);
    }
    for (int i = 0; path && i < sources.count; i++)
        if (file_same(sources.items[i], path))
            return FAIL_USAGE(&job->error, "%s is read by this command, and is never overwritten; choose another name",
                              path);
    return true;
}
