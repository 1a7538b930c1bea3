/* The grad command. */
#include "cli/cli.h"
#include "formats/arrays.h"
#include "train/gradients.h"

static bool grad(Job *job) {
    const Options *options = &job->options;
    Tensors given = {0}, gradients = {0};
    if (!options->output) return FAIL_USAGE(&job->error, "grad needs -o GRADS.npz");
    if (!load_model(options->paths.items[0], &job->model, &job->error) || !refuse_overwriting(job, options->output) ||
        !open_samples(job, false) || !require_one_sample(job) ||
        (options->output_gradients && !npz_read_file(options->output_gradients, &job->arena, &given, &job->error)) ||
        (options->amp && !rewrite_in_place(job, (RewriteOptions){.master_weights = true})) ||
        !compute_gradients(job->model, &job->samples, options->output_gradients ? &given : NULL, options->run,
                           &job->runners[0], &job->arena, &gradients, &job->error) ||
        !npz_write_file(options->output, &gradients, &job->error))
        return false;
    print_run_notes(job, true);
    return true;
}

const Command grad_command = {
    "grad",
    1,
    1,
    TAKES_POLICY | TAKES_INPUTS,
    "output output-grads",
    "bf16rewrite grad MODEL [--amp] [policy] inputs [--output-grads G.npz] -o GRADS.npz\n\n"
    "Saves the gradient of every float input and weight, by name. --output-grads gives those of\n"
    "the outputs, by name; without it they are ones. With --amp, backward runs in bf16 too.\n\n"
    "Example: bf16rewrite grad model.onnx --amp --inputs batch.npz -o grads.npz\n",
    grad,
};
