/* The graph is run once, with the backward pass appended and gradients for outputs. */
#include "train/gradients.h"

#include "train/weights.h"

typedef struct {
    const Model *model;
    const Tensors *given;
    LIST(int) targets; /* places among the inputs */
    Arena *arena;
} Request;

bool gradients_append(Graph *graph, Node *last, const Values *targets, Gradients *gradients, Error *error) {
    Emitter emitter = {.graph = graph, .error = error};
    if (!autodiff_append(graph, last, targets, gradients, error)) return false;
    for (int i = 0; i < targets->count; i++) {
        const Value *target = targets->items[i];
        Value *gradient =
            gradients->of[target->id] ? gradients->of[target->id] : emit_zeros(&emitter, target, target->shape);
        graph_add_output(graph, emit_cast(&emitter, gradient, target->type == TYPE_F64 ? TYPE_F64 : TYPE_F32));
    }
    return !emitter.failed;
}

static bool seed(const Request *request, Emitter *emitter, int slot, Gradients *gradients) {
    Value *output = emitter->graph->sink->inputs[slot], **sum = &gradients->of[output->id];
    const char *name = request->model->graph->sink->inputs[slot]->name;
    const Tensor *given = request->given ? tensors_find(request->given, name) : NULL;
    if (!dtype_is_float(output->type) || (request->given && !given)) return true;

    if (!shape_is_known(&output->shape))
        return FAIL_UNSUPPORTED(emitter->error,
                                "%s: the shape of output \"%s\" depends on the data, so it has no gradient",
                                request->model->path, name);
    if (given && (!shape_equal(&given->shape, &output->shape) || !dtype_is_float(given->type)))
        return FAIL(emitter->error, "the gradient of output \"%s\" is %s%s, and the output is %s%s", name,
                    dtype_name(given->type), shape_text(&given->shape).text, dtype_name(output->type),
                    shape_text(&output->shape).text);
    Tensor contents;
    Value *gradient = emit_constant(emitter, output->type == TYPE_F64 ? TYPE_F64 : TYPE_F32, output->shape, &contents);
    for (int64_t i = 0, count = shape_count(&contents.shape); i < count; i++)
        tensor_set(&contents, i, given ? tensor_get(given, i) : 1);
    /* Two outputs may be one value. */
    *sum = *sum ? EMIT(emitter, add, *sum, gradient) : gradient;
    return !emitter->failed;
}

static bool add_backward(void *argument, Graph *graph, Error *error) {
    const Request *request = argument;
    Emitter emitter = {.graph = graph, .error = error};
    Gradients gradients = {NEW_ARRAY(request->arena, Value *, graph->model->value_count)};
    Node *last = graph->last;
    Values targets = {0};
    for (int i = 0; i < request->targets.count; i++)
        PUSH(request->arena, targets, graph->inputs.items[request->targets.items[i]]);
    for (int slot = 0; slot < graph->sink->input_count; slot++)
        if (!seed(request, &emitter, slot, &gradients)) return false;
    node_truncate_inputs(graph->sink, 0);
    return gradients_append(graph, last, &targets, &gradients, error);
}

static bool check_names(const Model *model, const Tensors *given, Error *error) {
    const Node *sink = model->graph->sink;
    for (int i = 0; i < given->count; i++) {
        int slot = 0;
        while (slot < sink->input_count && strcmp(sink->inputs[slot]->name, given->items[i].name) != 0) slot++;
        if (slot == sink->input_count)
            return FAIL(error, "a gradient is given for \"%s\", which is no output of %s; the first is \"%s\"",
                        given->items[i].name, model->path, slot ? sink->inputs[0]->name : "");
    }
    return true;
}

/* Makes the weights inputs, and adds those that the sample does not replace to its arrays. */
static bool expose_weights(Model *model, Tensors *arrays, Arena *arena, Error *error) {
    Values weights = model_find_weights(model, false, arena);
    for (int i = 0; i < weights.count; i++) {
        NamedTensor array = {.name = weights.items[i]->name};
        if (weights.items[i]->is_input && tensors_find(arrays, array.name)) continue;
        if (!weight_read(weights.items[i], arena, &array.tensor, error)) return false;
        weight_expose(weights.items[i]);
        PUSH(arena, *arrays, array);
    }
    return true;
}

static bool run_backward(Job *job, Request *request, const Tensors *arrays, Arena *arena, Tensors *gradients) {
    RunOptions options = job->run;
    options.transform = add_backward;
    options.argument = request;

    Runner runner;
    bool ok = runner_open(&runner, request->model, &options, job->error) &&
              runner_feed(&runner, &job->samples, 0, arrays, &job->arena, job->error);
    if (ok) {
        const Values *inputs = &request->model->graph->inputs;
        for (int i = 0; i < request->targets.count; i++)
            PUSH(arena, *gradients,
                 (NamedTensor){inputs->items[request->targets.items[i]]->name, runner.results.items[i]});
        job_remark_on_run(job, &runner);
        ok = tensors_own(gradients, arena, job->error);
    }
    runner_close(&runner);
    return ok;
}

bool gradients_compute(Job *job, Model *model, const Tensors *output_gradients, Arena *arena, Tensors *gradients) {
    Error *error = job->error;
    Tensors arrays;
    if (!samples_require_given(&job->samples, error) || !samples_require_one(&job->samples, error)) return false;
    if (output_gradients && !check_names(model, output_gradients, error)) return false;
    if (!samples_read(&job->samples, 0, &job->arena, &arrays, error) ||
        !expose_weights(model, &arrays, &job->arena, error))
        return false;

    Request request = {.model = model, .given = output_gradients, .arena = &job->arena};
    const Values *inputs = &model->graph->inputs;
    for (int i = 0; i < inputs->count; i++)
        if (dtype_is_float(inputs->items[i]->type)) PUSH(&job->arena, request.targets, i);
    if (!request.targets.count) return FAIL(error, "%s has no float input or weight to differentiate by", model->path);
    return job_notify(job, EVENT_STATUS, "differentiating", UNKNOWN) &&
           run_backward(job, &request, &arrays, arena, gradients);
}
