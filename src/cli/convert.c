/* The convert command. */
#include "cli/cli.h"

static bool raise_opset(Job *job, int opset) {
    enum { LOWEST = 13 };
    if (opset < MAX(LOWEST, graph_opset(job->model->graph)) ||
        opset > MAX(HIGHEST_RAISED_OPSET, graph_opset(job->model->graph)))
        return FAIL_USAGE(&job->error, "--opset raises to between %d and %d, and never lowers; the model has %d",
                          LOWEST, HIGHEST_RAISED_OPSET, graph_opset(job->model->graph));
    return upgrade_model(job->model, opset, &job->error);
}

static bool convert(Job *job) {
    const Options *options = &job->options;
    if (!options->output) return FAIL_USAGE(&job->error, "convert needs -o OUT.onnx or -o OUT.xml");
    return load_model(options->paths.items[0], &job->model, &job->error) &&
           (!options->opset || raise_opset(job, options->opset)) &&
           save_model(job->model, options->output, false, &job->error);
}

const Command convert_command = {
    "convert",
    1,
    1,
    0,
    "output opset",
    "bf16rewrite convert MODEL -o OUT.onnx|OUT.xml [--opset N]\n\n"
    "Changes the format and not the precision. --opset also raises the opset, to 13 to 22.\n\n"
    "Example: bf16rewrite convert model.onnx -o model.xml\n",
    convert,
};
