/* An epilogue as the Finish of a tile: a bias, a scale and a shift, then a residual and an activation in either
 * order. Each is applied by itself: composing two would change what rounding, zeros and infinities do. */
#include "kernels/tiled/tiled.h"

static MapInstruction as_clip(MapInstruction instruction) {
    return instruction.op == MAP_RELU ? (MapInstruction){MAP_CLIP, .alpha = 0, .beta = INFINITY} : instruction;
}

static bool fits_term(const Link *link, int term) {
    if (link->with != WITH_NUMBER && link->with != WITH_CHANNELS) return false;
    MapOp op = link->instruction.op;
    if (term != ENDING_SCALE) return op == MAP_ADD || op == MAP_SUB;
    return op == MAP_MUL || (op == MAP_DIV && link_has_reciprocal(link));
}

bool ending_plan(Ending *ending, const KernelRequest *request, int channel_axis, int bias) {
    Chain chain;
    if (!chain_from_epilogue(request, channel_axis, &chain)) return false;
    *ending = (Ending){
        .activation = NO_ACTIVATION,
        .channels = request->results[0].shape.dims[channel_axis],
        .routines = routines_for_cpu(),
    };
    if (bias != NO_OPERAND) ending->terms[ENDING_BIAS] = (Link){{MAP_ADD}, WITH_CHANNELS, .operand = bias};
    const Link *link = chain.links, *end = link + chain.count;
    for (int term = 0; term < ENDING_TERMS && link != end; term++)
        if (!ending->terms[term].with && fits_term(link, term)) ending->terms[term] = *link++;
    for (bool activated = false; link != end; link++) {
        if (link->with == WITH_NOTHING && !activated) {
            ending->activation = as_clip(link->instruction);
            activated = true;
        } else if (link->with == WITH_WHOLE && link->instruction.op == MAP_ADD && !ending->residual.with) {
            ending->residual = *link;
            ending->residual_last = activated;
        } else {
            return false;
        }
    }
    return true;
}

void ending_settle(const Ending *ending, const KernelRequest *request, Kernel *kernel) {
    for (int i = 0; i < ENDING_TERMS; i++) {
        Layout *vector = &kernel->operands[ending->terms[i].operand];
        if (ending->terms[i].with == WITH_CHANNELS) *vector = layout_dense(TYPE_F32, &vector->shape);
    }
    if (!ending->residual.with) return;
    Layout *residual = &kernel->operands[ending->residual.operand];
    *residual = chain_whole_layout(kernel, &ending->residual, fast_or_f32(residual->type));
    offer_in_place(request, kernel, ending->residual.operand);
}

/* A vector is read where it lies, unless it must be negated, or its last load would reach past its end. */
static bool is_ready(const Ending *ending, const Link *term) {
    return term->with == WITH_CHANNELS && term->instruction.op != MAP_SUB &&
           ending->channels == padded(ending->channels);
}

size_t ending_scratch_size(const Ending *ending) {
    for (int i = 0; i < ENDING_TERMS; i++)
        if (ending->terms[i].with && !is_ready(ending, &ending->terms[i]))
            return ENDING_TERMS * (size_t)padded(ending->channels) * sizeof(float);
    return 0;
}

/* What is added or multiplied for each channel, or NULL. */
static const float *prepare_term(const Ending *ending, int index, void *const *operands, float *scratch) {
    const Link *term = &ending->terms[index];
    if (!term->with) return NULL;
    if (is_ready(ending, term)) return operands[term->operand];

    int64_t count = padded(ending->channels);
    float *vector = scratch + index * count;
    if (term->with == WITH_NUMBER) {
        float number = term->instruction.op == MAP_DIV ? 1 / term->number : term->number;
        ending->routines->load(vector, 1, &number, TYPE_F32, 0, count);
    } else {
        memset(vector, 0, (size_t)count * sizeof *vector);
        memcpy(vector, operands[term->operand], (size_t)ending->channels * sizeof *vector);
    }
    if (term->instruction.op == MAP_SUB)
        ending->routines->apply(&(MapInstruction){MAP_NEG}, vector, (const float *[]){vector, NULL, NULL}, count);
    return vector;
}

Finish ending_prepare(const Ending *ending, const Kernel *kernel, void *const *operands, void *result, void *scratch) {
    Finish finish = {
        .result = {result, kernel->results[0].type, ending->channels},
        .bias = prepare_term(ending, ENDING_BIAS, operands, scratch),
        .scale = prepare_term(ending, ENDING_SCALE, operands, scratch),
        .shift = prepare_term(ending, ENDING_SHIFT, operands, scratch),
        .activation = ending->activation,
        .residual_last = ending->residual_last,
        .routines = ending->routines,
    };

    int residual = ending->residual.operand;
    if (ending->residual.with)
        finish.residual = (Matrix){operands[residual], kernel->operands[residual].type, ending->channels};
    return finish;
}

Finish finish_from_row(Finish finish, int64_t row) {
    finish.result.data = matrix_at(finish.result, row, 0);
    if (finish.residual.data) finish.residual.data = matrix_at(finish.residual, row, 0);
    return finish;
}
