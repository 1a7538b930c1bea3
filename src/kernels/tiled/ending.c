/* An epilogue as the Finish of a tile: scales and shifts, then a residual and an activation in either order. */
#include "kernels/tiled/tiled.h"

static MapInstruction as_clip(MapInstruction instruction) {
    return instruction.op == MAP_RELU ? (MapInstruction){MAP_CLIP, .alpha = 0, .beta = INFINITY} : instruction;
}

/* Scales are multiplied together before they meet a sum, so they must be the model's own, and unlikely to be 0 or
 * infinite. */
static bool is_affine(const Kernel *kernel, const Link *link) {
    if (link->with == WITH_NUMBER) return isnormal(link->number);
    return link->with == WITH_CHANNELS && (link->instruction.op < MAP_MUL || kernel->operands[link->operand].fixed);
}

bool ending_plan(Ending *ending, const Kernel *kernel, int channel_axis, int bias) {
    Chain chain;
    if (!chain_from_epilogue(kernel, channel_axis, &chain)) return false;
    *ending = (Ending){.activation = NO_ACTIVATION, .channels = kernel->results[0].shape.dims[channel_axis]};
    Chain *affine = &ending->affine;
    if (bias != NO_OPERAND) affine->links[affine->count++] = (Link){{MAP_ADD}, WITH_CHANNELS, .operand = bias};
    const Link *link = chain.links, *end = link + chain.count;
    while (link != end && is_affine(kernel, link)) affine->links[affine->count++] = *link++;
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

void ending_settle(const Ending *ending, Kernel *kernel) {
    for (int i = 0; i < ending->affine.count; i++) {
        Layout *vector = &kernel->operands[ending->affine.links[i].operand].layout;
        if (ending->affine.links[i].with == WITH_CHANNELS) *vector = layout_dense(TYPE_F32, &vector->shape);
    }
    if (!ending->residual.with) return;
    Layout *residual = &kernel->operands[ending->residual.operand].layout;
    *residual = chain_whole_layout(kernel, &ending->residual, fast_or_f32(residual->type));
    offer_in_place(kernel, ending->residual.operand);
}

size_t ending_scratch_size(const Ending *ending) {
    return 3 * (size_t)padded(ending->channels) * sizeof(float);
}

Finish ending_prepare(const Ending *ending, const Kernel *kernel, void *const *operands, void *result, void *scratch) {
    const Routines *routines = routines_for_cpu();
    int64_t count = padded(ending->channels);
    float *scale = scratch, *shift = scale + count, *term = shift + count;
    routines->load(scale, 1, &(float){1}, TYPE_F32, 0, count);
    memset(shift, 0, 2 * (size_t)count * sizeof *shift);
    for (const Link *link = ending->affine.links; link != ending->affine.links + ending->affine.count; link++) {
        bool number = link->with == WITH_NUMBER;
        routines->load(term, 1, number ? &link->number : operands[link->operand], TYPE_F32, !number, ending->channels);
        routines->apply(&link->instruction, shift, (const float *[]){shift, term, NULL}, count);
        if (link->instruction.op >= MAP_MUL)
            routines->apply(&link->instruction, scale, (const float *[]){scale, term, NULL}, count);
    }
    Finish finish = {{result, kernel->results[0].type, ending->channels},
                     .scale = scale,
                     .shift = shift,
                     .activation = ending->activation,
                     .residual_last = ending->residual_last};
    int residual = ending->residual.operand;
    if (ending->residual.with)
        finish.residual = (Matrix){operands[residual], kernel->operands[residual].layout.type, ending->channels};
    return finish;
}

Finish finish_from_row(Finish finish, int64_t row) {
    finish.result.data = matrix_at(finish.result, row, 0);
    if (finish.residual.data) finish.residual.data = matrix_at(finish.residual, row, 0);
    return finish;
}
