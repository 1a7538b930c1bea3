/* An epilogue as the TileEpilogue of a tile: a bias, scales and shifts, a residual and an activation in either
 * order, and further scales and shifts. Each is applied by itself: composing two would change what rounding, zeros and
 * infinities do. */
#include "kernels/tiled/tiled.h"

static MapInstruction as_clip(MapInstruction instruction) {
    return instruction.op == MAP_RELU ? (MapInstruction){MAP_CLIP, .alpha = 0, .beta = INFINITY} : instruction;
}

static bool is_shift(const EpilogueOp *step) {
    return step->instruction.op == MAP_ADD || step->instruction.op == MAP_SUB;
}

static bool is_term(const EpilogueOp *step) {
    if (step->with != WITH_NUMBER && step->with != WITH_CHANNELS) return false;
    MapOp op = step->instruction.op;
    return is_shift(step) || op == MAP_MUL || (op == MAP_DIV && epilogue_op_has_reciprocal(step));
}

/* Returns the first step that is left. */
static const EpilogueOp *take_terms(EpilogueOp *terms, const EpilogueOp *step, const EpilogueOp *end) {
    for (int i = 0; i < MOST_TERMS && step != end && is_term(step); i++) terms[i] = *step++;
    return step;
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
    if (bias == NO_OPERAND && step != end && is_term(step) && is_shift(step)) plan->terms[TERM_BIAS] = *step++;
    step = take_terms(plan->terms + TERM_BEFORE, step, end);

    for (bool activated = false; step != end && !is_term(step); step++) {
        if (step->with == WITH_NOTHING && !activated) {
            plan->activation = as_clip(step->instruction);
            activated = true;
        } else if (step->with == WITH_WHOLE && (step->instruction.op == MAP_ADD || step->instruction.op == MAP_MUL) &&
                   !plan->residual.with) {
            plan->residual = *step;
            plan->residual_last = activated;
        } else {
            return false;
        }
    }
    return take_terms(plan->terms + TERM_AFTER, step, end) == end;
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

static int64_t term_length(const TileEpiloguePlan *plan) {
    return padded(plan->channels) + (plan->overhangs ? ROW_PADDING : 0);
}

/* A vector is read where it lies, unless it must be negated, or its last load would reach past its end. */
static bool is_ready(const TileEpiloguePlan *plan, const EpilogueOp *term) {
    return term->with == WITH_CHANNELS && term->instruction.op != MAP_SUB && plan->channels == term_length(plan);
}

size_t tile_epilogue_scratch_size(const TileEpiloguePlan *plan) {
    for (int i = 0; i < TERM_COUNT; i++)
        if (plan->terms[i].with && !is_ready(plan, &plan->terms[i]))
            return TERM_COUNT * (size_t)term_length(plan) * sizeof(float);
    return 0;
}

/* What is added or multiplied for each channel, or NULL. */
static const float *prepare_term(const TileEpiloguePlan *plan, int index, void *const *operands, float *scratch) {
    const EpilogueOp *term = &plan->terms[index];
    if (!term->with) return NULL;
    if (is_ready(plan, term)) return operands[term->operand];

    int64_t count = term_length(plan);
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

static TileTerms prepare_terms(const TileEpiloguePlan *plan, int first, void *const *operands, float *scratch) {
    TileTerms terms = {0};
    for (int i = first; i < first + MOST_TERMS && plan->terms[i].with; i++)
        terms.items[terms.count++] =
            (TileTerm){.vector = prepare_term(plan, i, operands, scratch), .multiplies = !is_shift(&plan->terms[i])};
    return terms;
}

TileEpilogue tile_epilogue_prepare(const TileEpiloguePlan *plan, const Kernel *kernel, void *const *operands,
                                   void *result, void *scratch) {
    TileEpilogue epilogue = {
        .result = {result, kernel->results[0].type, plan->channels},
        .bias = prepare_term(plan, TERM_BIAS, operands, scratch),
        .before = prepare_terms(plan, TERM_BEFORE, operands, scratch),
        .after = prepare_terms(plan, TERM_AFTER, operands, scratch),
        .activation = plan->activation,
        .residual_last = plan->residual_last,
        .residual_gates = plan->residual.instruction.op == MAP_MUL,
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

void tile_epilogue_skip_columns(TileEpilogue *epilogue, int64_t count) {
    epilogue->result.data = matrix_at(epilogue->result, 0, count);
    if (epilogue->residual.data) epilogue->residual.data = matrix_at(epilogue->residual, 0, count);
    if (epilogue->bias) epilogue->bias += count;
    for (int i = 0; i < epilogue->before.count; i++) epilogue->before.items[i].vector += count;
    for (int i = 0; i < epilogue->after.count; i++) epilogue->after.items[i].vector += count;
}
