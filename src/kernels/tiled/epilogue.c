/* An epilogue as the TileEpilogue of a tile: a bias, a scale and a shift, then a residual and an activation in either
 * order. Each is applied by itself: composing two would change what rounding, zeros and infinities do. */
#include "kernels/tiled/tiled.h"

static MapInstruction as_clip(MapInstruction instruction) {
    return instruction.op == MAP_RELU ? (MapInstruction){MAP_CLIP, .alpha = 0, .beta = INFINITY} : instruction;
}

static bool fits_term(const EpilogueOp *step, int term) {
    if (step->with != WITH_NUMBER && step->with != WITH_CHANNELS) return false;
    MapOp op = step->instruction.op;
    if (term != TERM_SCALE) return op == MAP_ADD || op == MAP_SUB;
    return op == MAP_MUL || (op == MAP_DIV && epilogue_op_has_reciprocal(step));
}

bool tile_epilogue_plan(TileEpiloguePlan *plan, const KernelRequest *request, int channel_axis, int bias) {
    EpilogueChain chain;
    if (!epilogue_to_chain(request, channel_axis, &chain)) return false;
    *plan = (TileEpiloguePlan){
        .activation = NO_ACTIVATION,
        .channels = request->results[0].shape.dims[channel_axis],
        .routines = routines_for_cpu(),
    };
    if (bias != NO_OPERAND) plan->terms[TERM_BIAS] = (EpilogueOp){{MAP_ADD}, WITH_CHANNELS, .operand = bias};
    const EpilogueOp *step = chain.steps, *end = step + chain.count;
    for (int term = 0; term < TERM_COUNT && step != end; term++)
        if (!plan->terms[term].with && fits_term(step, term)) plan->terms[term] = *step++;

    for (bool activated = false; step != end; step++) {
        if (step->with == WITH_NOTHING && !activated) {
            plan->activation = as_clip(step->instruction);
            activated = true;
        } else if (step->with == WITH_WHOLE && step->instruction.op == MAP_ADD && !plan->residual.with) {
            plan->residual = *step;
            plan->residual_last = activated;
        } else {
            return false;
        }
    }
    return true;
}

void tile_epilogue_set_layouts(const TileEpiloguePlan *plan, const KernelRequest *request, Kernel *kernel) {
    for (int i = 0; i < TERM_COUNT; i++) {
        Layout *vector = &kernel->operands[plan->terms[i].operand];
        if (plan->terms[i].with == WITH_CHANNELS) *vector = layout_dense(TYPE_F32, &vector->shape);
    }
    if (!plan->residual.with) return;
    Layout *residual = &kernel->operands[plan->residual.operand];
    *residual = epilogue_residual_layout(kernel, &plan->residual, bf16_or_f32(residual->type));
    kernel_offer_in_place(request, kernel, plan->residual.operand);
}

/* A vector is read where it lies, unless it must be negated, or its last load would reach past its end. */
static bool is_ready(const TileEpiloguePlan *plan, const EpilogueOp *term) {
    return term->with == WITH_CHANNELS && term->instruction.op != MAP_SUB && plan->channels == padded(plan->channels);
}

size_t tile_epilogue_scratch_size(const TileEpiloguePlan *plan) {
    for (int i = 0; i < TERM_COUNT; i++)
        if (plan->terms[i].with && !is_ready(plan, &plan->terms[i]))
            return TERM_COUNT * (size_t)padded(plan->channels) * sizeof(float);
    return 0;
}

/* What is added or multiplied for each channel, or NULL. */
static const float *prepare_term(const TileEpiloguePlan *plan, int index, void *const *operands, float *scratch) {
    const EpilogueOp *term = &plan->terms[index];
    if (!term->with) return NULL;
    if (is_ready(plan, term)) return operands[term->operand];

    int64_t count = padded(plan->channels);
    float *vector = scratch + index * count;
    if (term->with == WITH_NUMBER) {
        float number = term->instruction.op == MAP_DIV ? 1 / term->number : term->number;
        plan->routines->load(vector, 1, &number, TYPE_F32, 0, count);
    } else {
        memset(vector, 0, (size_t)count * sizeof *vector);
        memcpy(vector, operands[term->operand], (size_t)plan->channels * sizeof *vector);
    }
    if (term->instruction.op == MAP_SUB)
        plan->routines->apply(&(MapInstruction){MAP_NEG}, vector, (const float *[]){vector, NULL, NULL}, count);
    return vector;
}

TileEpilogue tile_epilogue_prepare(const TileEpiloguePlan *plan, const Kernel *kernel, void *const *operands,
                                   void *result, void *scratch) {
    TileEpilogue epilogue = {
        .result = {result, kernel->results[0].type, plan->channels},
        .bias = prepare_term(plan, TERM_BIAS, operands, scratch),
        .scale = prepare_term(plan, TERM_SCALE, operands, scratch),
        .shift = prepare_term(plan, TERM_SHIFT, operands, scratch),
        .activation = plan->activation,
        .residual_last = plan->residual_last,
        .routines = plan->routines,
    };

    int residual = plan->residual.operand;
    if (plan->residual.with)
        epilogue.residual = (Matrix){operands[residual], kernel->operands[residual].type, plan->channels};
    return epilogue;
}

TileEpilogue tile_epilogue_from_row(TileEpilogue epilogue, int64_t row) {
    epilogue.result.data = matrix_at(epilogue.result, row, 0);
    if (epilogue.residual.data) epilogue.residual.data = matrix_at(epilogue.residual, row, 0);
    return epilogue;
}
