/* Rounding a layer's weights or its bias makes the same error at every pixel and token, so no later sum averages it
 * away. That error is known wherever the input's means are, and is put right in the bias:
 *
 *     W x + b  =  round(W) (x - c)  +  (W - round(W)) mean(x)  +  round(W) c  +  b,    on average.
 *
 * The centre c is the mean where that dwarfs the rest of x, and else zero. ONNX gives a product's bias the product's
 * type, so what bf16 does not hold of the new bias is added by a node of its own. */
#include "passes/amp/correct.h"

enum { BIAS = 2 };

Means *amp_wanted_means(const Model *model, Arena *arena) {
    Means *wanted = NEW_ARRAY(arena, Means, model->value_count);
    Nodes nodes = model_nodes(model, arena);
    for (int i = 0; i < nodes.count; i++) {
        Layer layer;
        if (!layer_read(nodes.items[i], &layer)) continue;
        const Value *input = layer.node->inputs[0];
        const Node *biasing = keys_find_bias(&layer);
        wanted[input->id] = (Means){.tensor = input->name, .axis = layer.axis, .count = layer.inputs};
        if (biasing)
            wanted[biasing->outputs[0]->id] =
                (Means){.tensor = biasing->outputs[0]->name, .axis = layer.axis, .count = layer.outputs};
    }
    return wanted;
}

static Emitter emitter_for(const Layer *layer, Graph *graph, Node *before) {
    return (Emitter){
        .graph = graph, .before = before, .origin = layer->node, .for_file = true, .ignores_misfits = true};
}

/* One whose weights the pass has rounded. */
static bool read_demoted_layer(const Pass *pass, Node *node, Layer *layer) {
    if (!decision_demotes(decision_of(pass->rewrite, node)) || !layer_read(node, layer)) return false;
    return layer->weights->type == TYPE_BF16 && constant_in_fp32(layer->weights) &&
           attribute_float(node, "beta", 1) == 1;
}

/* All its readers must take the centred tensor, or it would be stored twice; a padded zero would have to be centred
 * too. And it must be made by arithmetic, since after a move it is rounded already. */
static bool can_centre(const Pass *pass, const Value *input, int axis) {
    const Node *maker = input->producer;
    if (!maker || !op_has(maker, OP_ELEMENTWISE | OP_MATMUL_OR_CONV) || op_has(maker, OP_IDENTITY)) return false;
    EACH_USE (use, input) {
        Layer reader;
        if (op_has(use->node, OP_READS_SHAPE)) continue;
        if (use->slot || use->node->graph != input->graph || !read_demoted_layer(pass, use->node, &reader) ||
            reader.axis != axis || layer_pads(&reader))
            return false;
    }
    return true;
}

/* In fp32 if the input comes from there. */
static Value *emit_centred(const Layer *layer, Value *input, const float *centre, Arena *scratch) {
    Value *source = value_before_cast(input)->type == TYPE_F32 ? value_before_cast(input) : input;
    double *values = NEW_ARRAY(scratch, double, layer->inputs);
    for (int64_t i = 0; i < layer->inputs; i++) values[i] = centre[i];

    Emitter emitter = emitter_for(layer, input->graph, source == input ? input->producer->next : input->producer);
    Value *constant = vector_emit(layer, "centre", source->type, layer->rank, values, layer->inputs);
    return emit_cast(&emitter, EMIT(&emitter, sub, source, constant), input->type);
}

static bool value_has_element_readers(const Value *value) {
    EACH_USE (use, value)
        if (!op_has(use->node, OP_READS_SHAPE)) return true;
    return false;
}

/* The centred tensor takes the place of a cast that it leaves without readers. */
static void retire_cast(Value *input, Value *centred) {
    Node *cast = input->producer;
    if (cast->op != &op_cast || centred->producer->op != &op_cast || value_has_element_readers(input)) return;
    centred->name = input->name;
    centred->producer->name = cast->name;
    value_replace_uses(input, centred);
    node_remove(cast);
}

/* Makes the result of the layer's node, or of the cast after it, whole by an Add, which takes over its name. */
static void add_rest(const Layer *layer, Value *whole, const double *rest) {
    Node *node = layer->node, *maker = whole->producer;
    Value *sums = node->outputs[0], *partial = graph_add_value(whole->graph, whole->name);
    Model *model = whole->graph->model;
    const char *name = model_fresh_name(model, arena_printf(&model->arena, "%s.partial", sums->name));
    node->name = node_label(node);
    partial->type = whole->type;
    partial->shape = whole->shape;
    node_set_output(maker, 0, partial);
    if (maker == node || value_is_output(whole)) {
        partial->name = name;
    } else {
        whole->name = sums->name;
        sums->name = name;
    }

    Emitter emitter = emitter_for(layer, whole->graph, maker->next);
    Value *constant = vector_emit(layer, "rest_of_bias", whole->type, layer->rank, rest, layer->outputs);
    node_set_output(EMIT(&emitter, add, partial, constant)->producer, 0, whole);
}

static Value *widened_or_own_result(const Node *node) {
    const Node *reader = value_sole_reader(node->outputs[0]);
    bool widens = reader && reader->op == &op_cast && reader->outputs[0]->type == TYPE_F32;
    return widens ? reader->outputs[0] : node->outputs[0];
}

/* What is to be done to one layer. */
typedef struct {
    Layer layer;
    Correction correction;
    double *bias;     /* all that is to be added to the sums */
    double *sum_mean; /* NULL if it is unknown */
} Biasing;

/* The node adds as much as it can hold. But if the rest is added in fp32, it adds what leaves least to be rounded. */
static void place_bias(Corrector *corrector, const Biasing *biasing) {
    const Layer *layer = &biasing->layer;
    Node *node = layer->node;
    Arena *scratch = &corrector->pass->scratch;
    Value *whole = widened_or_own_result(node), *old = node_input(node, BIAS);
    double *own = NEW_ARRAY(scratch, double, layer->outputs), *rest = NEW_ARRAY(scratch, double, layer->outputs);
    const bool takes_bias = old || node->op == &op_conv, cancels = whole->type == TYPE_F32 && biasing->sum_mean;
    const Rounding rounding = amp_rounding(corrector->pass);
    for (int64_t i = 0; i < layer->outputs; i++) {
        double wanted = cancels ? -biasing->sum_mean[i] : biasing->bias[i];
        own[i] = takes_bias ? bf16_to_float(bf16_from_float((float)wanted, rounding)) : 0;
        rest[i] = biasing->bias[i] - own[i];
    }

    if (takes_bias && biasing->correction.means) {
        if (old) PUSH(scratch, corrector->replaced, old);
        node_set_input(node, BIAS, vector_emit(layer, "bias", TYPE_BF16, 1, own, layer->outputs));
    }
    add_rest(layer, whole, rest);
    PUSH(corrector->pass->arena, corrector->pass->rewrite->corrections, biasing->correction);
}

/* NULL if they are unknown, or all zero. Their share is unknown. */
static const Means *means_from_blank(const Corrector *corrector, const Layer *layer) {
    const Blank *blank = &corrector->blanks[layer->node->inputs[0]->id];
    Arena *arena = corrector->pass->arena;
    bool any = false;
    for (int64_t i = 0; i < blank->count; i++) any |= blank->values[i] != 0;
    if (!any || layer->axis != 1 || blank->count != layer->inputs) return NULL;
    Means means = {
        .tensor = value_before_cast(layer->node->inputs[0])->name,
        .axis = 1,
        .share = NAN,
        .count = blank->count,
        .values = arena_copy(arena, blank->values, (size_t)blank->count * sizeof(float)),
    };
    return arena_copy(arena, &means, sizeof means);
}

/* Where the share is unknown, an input is centred only if that costs it no second rounding. */
static void choose_means(Corrector *corrector, Biasing *biasing) {
    /* Below this share, a correction takes too little off the error to be worth a pass over the weights. */
    const double least_share = 0.125;
    const Layer *layer = &biasing->layer;
    Value *input = layer->node->inputs[0];
    Correction *correction = &biasing->correction;
    const Means *means = means_measured(corrector, value_before_cast(input), layer->axis, layer->inputs);
    correction->source = means ? MEANS_FROM_SAMPLES : MEANS_FROM_GRAPH;
    if (!means) means = means_from_norm(corrector, layer);
    if (!means) means = means_from_blank(corrector, layer);
    if (means && isnan(means->share)) correction->source = MEANS_FROM_BLANK_INPUT;
    if (!means || means->share < least_share) return;

    bool pays = isnan(means->share) ? value_before_cast(input)->type == TYPE_F32 : means->share >= CENTRED_SHARE;
    correction->means = means;
    correction->centres = pays && can_centre(corrector->pass, input, layer->axis);
}

/* A centre must be a bf16, for an input that is; that is near enough to the mean for the rest too. */
static float *round_means(const Means *means, Arena *arena) {
    float *rounded = NEW_ARRAY(arena, float, means->count);
    for (int64_t i = 0; i < means->count; i++) rounded[i] = bf16_round(means->values[i]);
    return rounded;
}

static void add_response(Biasing *biasing, Arena *arena) {
    const Correction *correction = &biasing->correction;
    Response response = layer_respond(&biasing->layer, round_means(correction->means, arena), arena);
    biasing->sum_mean = response.rounded;
    for (int64_t i = 0; i < biasing->layer.outputs; i++) {
        if (correction->centres) biasing->sum_mean[i] = 0;
        biasing->bias[i] += response.exact[i] - biasing->sum_mean[i];
    }
}

/* False if there is nothing to correct, or nothing finite. */
static bool plan_biasing(Corrector *corrector, Biasing *biasing) {
    const Layer *layer = &biasing->layer;
    Arena *scratch = &corrector->pass->scratch;
    Value *old = node_input(layer->node, BIAS);
    const float *exact = vector_read(old, 0, layer->outputs, scratch);
    biasing->bias = NEW_ARRAY(scratch, double, layer->outputs);
    bool is_rounded = false;
    for (int64_t i = 0; exact && i < layer->outputs; i++) {
        biasing->bias[i] = exact[i];
        is_rounded |= bf16_round(exact[i]) != exact[i];
    }
    if (old && !exact) return false;

    choose_means(corrector, biasing);
    if (biasing->correction.means) add_response(biasing, scratch);
    for (int64_t i = 0; i < layer->outputs; i++)
        if (!isfinite(bf16_round((float)biasing->bias[i]))) return false;
    return is_rounded || biasing->correction.means;
}

static const char *describe(const Correction *correction) {
    if (correction->centres) return "its input is rounded without its means, for which its bias makes up";
    if (correction->means) return "its bias makes up for the rounding of its weights";
    return "what rounding takes from its bias is added after it";
}

static void centre_inputs(Corrector *corrector, Biasing *biasings, int count) {
    Arena *scratch = &corrector->pass->scratch;
    Value **centred = NEW_ARRAY(scratch, Value *, corrector->pass->model->value_count);
    for (int i = 0; i < count; i++) {
        const Layer *layer = &biasings[i].layer;
        Value *input = layer->node->inputs[0];
        if (!biasings[i].correction.centres) continue;
        if (!centred[input->id])
            centred[input->id] =
                emit_centred(layer, input, round_means(biasings[i].correction.means, scratch), scratch);
        node_set_input(layer->node, 0, centred[input->id]);
        retire_cast(input, centred[input->id]);
    }
}

void amp_correct(Pass *pass) {
    const Policy *policy = pass->policy;
    Corrector corrector = {.pass = pass, .blanks = means_of_blank_input(pass)};
    LIST(Biasing) biasings = {0};
    for (int i = 0; i < policy->means.count; i++)
        *table_slot(&corrector.measured, &pass->scratch, policy->means.items[i].tensor) = &policy->means.items[i];

    for (int i = 0; i < pass->rewrite->decisions.count; i++) {
        const Decision *decision = &pass->rewrite->decisions.items[i];
        Biasing biasing = {.correction.product = decision->label};
        if (!read_demoted_layer(pass, decision->node, &biasing.layer)) continue;
        keys_centre(&corrector, &biasing.layer);
        if (!plan_biasing(&corrector, &biasing)) continue;
        biasing.correction.reason = describe(&biasing.correction);
        PUSH(&pass->scratch, biasings, biasing);
    }
    for (int i = 0; i < OTHER_GUESSES; i++) model_free(corrector.guesses[i].model);

    centre_inputs(&corrector, biasings.items, biasings.count);
    for (int i = 0; i < biasings.count; i++) place_bias(&corrector, &biasings.items[i]);
    amp_drop_unread(pass, &corrector.replaced);
    if (policy->means.count && !corrector.has_used_measured)
        PUSH(pass->arena, pass->rewrite->warnings, "the policy's means fit no tensor that a bf16 product reads");
}
