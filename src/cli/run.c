/* The run command. */
#include "cli/cli.h"
#include "formats/arrays.h"

static bool run_steps(Job *job) {
    if (!open_stepper(job, false)) return false;
    for (int step = 0; step < steps_wanted(job); step++)
        if (!stepper_step(&job->stepper, &(double){0}, &job->error)) return false;
    for (int i = 0; i < job->runners[0].results.count; i++)
        if (!context_fetch(job->runners[0].context, i, &job->error)) return false;
    return true;
}

static bool run(Job *job) {
    const Options *options = &job->options;
    if (!options->output) return FAIL_USAGE(&job->error, "run needs -o OUT.npz");
    if (!load_model(options->paths.items[0], &job->model, &job->error) || !refuse_overwriting(job, options->output) ||
        !(options->carried.count ? run_steps(job) : run_first_sample(job, false)))
        return false;
    Tensors outputs = runner_named_results(&job->runners[0], &job->arena);
    if (!npz_write_file(options->output, &outputs, &job->error)) return false;
    print_run_notes(job, true);
    return true;
}

const Command run_command = {
    "run",
    1,
    1,
    TAKES_POLICY | TAKES_INPUTS,
    "output carry steps",
    "bf16rewrite run MODEL [--amp] [policy] inputs [--carry OUT=IN,.. [--steps N]] -o OUT.npz\n\n"
    "Executes the model as it is written; --amp or any policy option rewrites it in memory\n"
    "first. The outputs are saved by name, bf16 ones as float32.\n"
    "--carry feeds outputs back as inputs; a * on both sides pairs names. Each step takes the\n"
    "next sample of a folder, or the last again, and the last step's outputs are saved.\n\n"
    "Example: bf16rewrite run model.onnx --amp --input x=image.npy -o out.npz\n",
    run,
};
