/* An epilogue as the Finish of a tile: scales and shifts, then a residual and an activation in either order. */
#include "kernels/tiled/tiled.h"

static MapInstruction as_clip(MapInstruction instruction) {
    return instruction.op == MAP_RELU ? (MapInstruction){MAP_CLIP, .alpha = 0, .beta = INFINITY} : instruction;
}

/* Scales are multiplied together before they meet a sum, so they must be the model's own, and unlikely to be 0 or
 * infinite. */
static bool is_affine(const KernelRequest *request, const Link *link) {
    if (link->with == WITH_NUMBER) return isnormal(link->number);
    return link->with == WITH_CHANNELS && (link->instruction.op < MAP_MUL || request->operands[link->operand].fixed);
}

bool ending_plan(Ending *ending, const KernelRequest *request, int channel_axis, int bias, Arena *arena) {
    Chain chain;
    if (!chain_from_epilogue(request, channel_axis, &chain)) return false;
    *ending = (Ending){
        .activation = NO_ACTIVATION,
        .channels = request->results[0].shape.dims[channel_axis],
        .routines = routines_for_cpu(),
    };
    if (bias != NO_OPERAND) PUSH(arena, ending->affine, (Link){{MAP_ADD}, WITH_CHANNELS, .operand = bias});
    const Link *link = chain.links, *end = link + chain.count;
    for (; link != end && is_affine(request, link); link++) PUSH(arena, ending->affine, *link);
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
    for (int i = 0; i < ending->affine.count; i++) {
        Layout *vector = &kernel->operands[ending->affine.items[i].operand];
        if (ending->affine.items[i].with == WITH_CHANNELS) *vector = layout_dense(TYPE_F32, &vector->shape);
    }
    if (!ending->residual.with) return;
    Layout *residual = &kernel->operands[ending->residual.operand];
    *residual = chain_whole_layout(kernel, &ending->residual, fast_or_f32(residual->type));
    offer_in_place(request, kernel, ending->residual.operand);
}

/* A bias alone is read where it lies, unless the last vector would reach past its end. */
static bool is_plain_bias(const Ending *ending) {
    const Link *link = ending->affine.items;
    return ending->affine.count == 1 && link->with == WITH_CHANNELS && link->instruction.op == MAP_ADD &&
           ending->channels == padded(ending->channels);
}

size_t ending_scratch_size(const Ending *ending) {
    if (!ending->affine.count || is_plain_bias(ending)) return 0;
    return 3 * (size_t)padded(ending->channels) * sizeof(float);
}

/* Folds the affine links into one scale and one shift. */
static void compose_affine(const Ending *ending, void *const *operands, float *scratch, Finish *finish) {
    const Routines *routines = ending->routines;
    int64_t count = padded(ending->channels);
    float *scale = scratch, *shift = scale + count, *term = shift + count;
    routines->load(scale, 1, &(float){1}, TYPE_F32, 0, count);
    memset(shift, 0, 2 * (size_t)count * sizeof *shift);
    finish->shift = shift;
    for (int i = 0; i < ending->affine.count; i++) {
        const Link *link = &ending->affine.items[i];
        bool number = link->with == WITH_NUMBER;
        routines->load(term, 1, number ? &link->number : operands[link->operand], TYPE_F32, !number, ending->channels);
        routines->apply(&link->instruction, shift, (const float *[]){shift, term, NULL}, count);
        if (link->instruction.op < MAP_MUL) continue;
        routines->apply(&link->instruction, scale, (const float *[]){scale, term, NULL}, count);
        finish->scale = scale;
    }
}

Finish ending_prepare(const Ending *ending, const Kernel *kernel, void *const *operands, void *result, void *scratch) {
    Finish finish = {
        .result = {result, kernel->results[0].type, ending->channels},
        .activation = ending->activation,
        .residual_last = ending->residual_last,
        .routines = ending->routines,
    };
    if (is_plain_bias(ending))
        finish.shift = operands[ending->affine.items[0].operand];
    else if (ending->affine.count)
        compose_affine(ending, operands, scratch, &finish);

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
