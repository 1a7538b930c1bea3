/* Einsum, as transposes, sums and matrix products. */
#include "ops/common.h"

#include <ctype.h>

/* An axis is labelled by its letter or, under an ellipsis, by a number from 1 that counts from the right. */
enum { LABEL_COUNT = 128, MAX_TERMS = 16 };

typedef struct {
    char labels[MAX_RANK + 1];
} Term;

typedef struct {
    Term operands[MAX_TERMS], result;
    int64_t sizes[LABEL_COUNT];
    Value *emitted_sizes[LABEL_COUNT]; /* while it is expanded: the same as vectors of one, which hold for any sizes */
} Equation;

static bool parse_term(const char *text, size_t length, int ellipsis_rank, Term *term, Error *error) {
    int count = 0;
    for (size_t at = 0; at < length; at++) {
        bool ellipsis = !strncmp(text + at, "...", 3);
        if (text[at] == ' ') continue;
        if (!ellipsis && ((unsigned char)text[at] > 127 || !isalpha(text[at])))
            return FAIL(error, "'%c' cannot stand in an equation", text[at]);
        if (count + (ellipsis ? ellipsis_rank : 1) > MAX_RANK)
            return FAIL_UNSUPPORTED(error, "the rank is above the limit of %d", MAX_RANK);
        for (int label = ellipsis ? ellipsis_rank : 0; label > 0; label--) term->labels[count++] = (char)label;
        if (ellipsis)
            at += 2;
        else
            term->labels[count++] = text[at];
    }
    term->labels[count] = 0;
    return true;
}

static bool parse_operand(const char *text, size_t length, const Shape *shape, Term *term, Equation *equation,
                          Error *error) {
    if (!parse_term(text, length, 0, term, error) ||
        !parse_term(text, length, shape->rank - (int)strlen(term->labels), term, error))
        return false;
    if ((int)strlen(term->labels) != shape->rank)
        return FAIL(error, "\"%.*s\" does not fit shape %s", (int)length, text, shape_text(shape).text);

    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t *size = &equation->sizes[(int)term->labels[axis]], dim = shape->dims[axis];
        if (*size == UNKNOWN || *size == 1) *size = dim;
        if ((dim != 1 && dim != *size) || dim != shape->dims[strchr(term->labels, term->labels[axis]) - term->labels])
            return FAIL(error, "axis %d of shape %s does not match its namesake", axis, shape_text(shape).text);
    }
    return true;
}

static bool einsum_supports(const Node *node, Error *error) {
    if (node->input_count > MAX_TERMS) return FAIL_UNSUPPORTED(error, "more than %d operands", MAX_TERMS);

    /* A product on the way has at most an axis for each letter, and those of an ellipsis. */
    const char *text = attribute_string(node, "equation", "");
    int letters = 0, highest_rank = 0;
    for (int letter = 'A'; letter <= 'z'; letter++) letters += strchr(text, letter) != NULL;
    for (int slot = 0; slot < node->input_count; slot++)
        highest_rank = MAX(highest_rank, input_shape(node, slot)->rank);
    return letters + (strchr(text, '.') ? highest_rank : 0) <= MAX_RANK ||
           FAIL_UNSUPPORTED(error, "the rank may be above the limit of %d", MAX_RANK);
}

/* `arrow` is NULL if the result is implied. `seen` counts the operands' labels. */
static bool parse_result(const char *arrow, const int *seen, Equation *equation, Error *error) {
    int ellipsis_rank = 0;
    while (seen[ellipsis_rank + 1]) ellipsis_rank++;
    char implied[LABEL_COUNT] = "...", *end = implied + 3;
    for (int label = 'A'; label <= 'z'; label++)
        if (seen[label] == 1) *end++ = (char)label;
    const char *text = arrow ? arrow + 2 : implied;
    if (!parse_term(text, strlen(text), ellipsis_rank, &equation->result, error)) return false;

    for (const char *label = equation->result.labels; *label; label++)
        if (!seen[(int)*label] || strchr(label + 1, *label))
            return FAIL(error, "the result has a label twice, or one that no operand has");
    return true;
}

static bool parse_equation(const Node *node, Equation *equation, Error *error) {
    const char *text = attribute_string(node, "equation", ""), *arrow = strstr(text, "->");
    int seen[LABEL_COUNT] = {0};
    if (node->input_count > MAX_TERMS) return FAIL_UNSUPPORTED(error, "more than %d operands", MAX_TERMS);

    for (int label = 0; label < LABEL_COUNT; label++) equation->sizes[label] = UNKNOWN;
    for (int slot = 0; slot < node->input_count; slot++) {
        size_t length = strcspn(text, ",-");
        if ((text[length] == ',') != (slot + 1 < node->input_count))
            return FAIL(error, "the equation needs %d terms", node->input_count);
        if (!parse_operand(text, length, input_shape(node, slot), &equation->operands[slot], equation, error))
            return false;
        for (const char *label = equation->operands[slot].labels; *label; label++) seen[(int)*label]++;
        text += length;
        if (*text == ',') text++;
    }

    return parse_result(arrow, seen, equation, error);
}

static Shape shape_of(const Equation *equation, const char *labels) {
    Shape shape = SCALAR_SHAPE;
    for (; *labels; labels++) shape.dims[shape.rank++] = equation->sizes[(int)*labels];
    return shape;
}

static bool einsum_infer(Node *node, Error *error) {
    Equation equation;
    if (!parse_equation(node, &equation, error)) return false;
    set_shape(node, 0, shape_of(&equation, equation.result.labels));
    return true;
}

static double einsum_work(const Node *node) {
    Equation equation;
    if (!parse_equation(node, &equation, &(Error){0})) return 0;
    double work = 1;
    for (int label = 0; label < LABEL_COUNT; label++)
        work *= equation.sizes[label] == UNKNOWN ? 1 : (double)equation.sizes[label];
    return work;
}

typedef struct {
    Value *value;
    Term term;
} Factor;

static void emit_label_sizes(Emitter *emitter, const Node *node, Equation *equation) {
    for (int slot = 0; slot < node->input_count; slot++) {
        for (int axis = 0; axis < input_shape(node, slot)->rank; axis++) {
            const unsigned char label = (unsigned char)equation->operands[slot].labels[axis];
            if (input_shape(node, slot)->dims[axis] == equation->sizes[label])
                equation->emitted_sizes[label] = emit_sizes(emitter, node->inputs[slot], axis, axis + 1);
        }
    }
}

static Value *emit_shape_of(Emitter *emitter, const Equation *equation, const char *labels) {
    Value *sizes[MAX_RANK];
    int rank = 0;
    for (; labels[rank]; rank++) sizes[rank] = equation->emitted_sizes[(int)labels[rank]];
    return rank ? emit_concat(emitter, sizes, rank, 0) : emit_ints(emitter, (Ints){0});
}

static Value *emit_size_of(Emitter *emitter, const Equation *equation, Term term) {
    Value *size = emit_ints(emitter, INTS(1));
    for (const char *label = term.labels; *label; label++)
        size = EMIT(emitter, mul, size, equation->emitted_sizes[(int)*label]);
    return size;
}

/* Transposes to the order of `labels`, which are all of the factor's own. */
static Value *arrange(Emitter *emitter, Factor factor, const char *labels) {
    int64_t order[MAX_RANK];
    int rank = (int)strlen(labels);
    for (int axis = 0; axis < rank; axis++) order[axis] = strchr(factor.term.labels, labels[axis]) - factor.term.labels;
    return emit_transpose(emitter, factor.value, (Ints){order, rank});
}

/* Takes the diagonal of each pair of axes with one label, which becomes the last. */
static Factor take_diagonals(Emitter *emitter, const Equation *equation, Factor factor) {
    for (char *label = factor.term.labels; *label;) {
        char *repeat = strchr(label + 1, *label);
        if (!repeat) {
            label++;
            continue;
        }
        emit_pin_sizes(emitter, factor.value);
        char name = *label;
        int last = (int)strlen(factor.term.labels) - 1;
        Value *value = emit_move_axis(emitter, factor.value, (int)(repeat - factor.term.labels), last);
        value = emit_move_axis(emitter, value, (int)(label - factor.term.labels), last);
        memmove(repeat, repeat + 1, strlen(repeat));
        memmove(label, label + 1, strlen(label));
        factor.term.labels[last - 1] = name;
        factor.term.labels[last] = 0;
        Shape flat = shape_of(equation, factor.term.labels);
        int64_t size = flat.dims[last - 1];
        flat.dims[last - 1] *= size;
        factor.value = emit_slice(emitter, emit_reshape(emitter, value, flat), last - 1, 0, size * size, size + 1);
    }
    return factor;
}

/* The labels of `term` that are, or are not, among `others`. */
static Term sift(Term term, const char *others, bool among) {
    Term kept = {0};
    for (char *label = term.labels, *end = kept.labels; *label; label++)
        if ((strchr(others, *label) != NULL) == among) *end++ = *label;
    return kept;
}

static Factor sum_unneeded(Emitter *emitter, Factor factor, const char *needed) {
    unsigned axes = 0;
    for (int axis = 0; factor.term.labels[axis]; axis++)
        if (!strchr(needed, factor.term.labels[axis])) axes |= 1U << axis;
    if (!axes) return factor;
    Term kept = sift(factor.term, needed, true);
    return (Factor){emit_squeeze(emitter, emit_reduce(emitter, &op_reduce_sum, factor.value, axes), axes), kept};
}

static Value *as_batch_of_matrices(Emitter *emitter, const Equation *equation, Factor factor, Term batch, Term rows,
                                   Term columns) {
    const char *order =
        arena_printf(&emitter->graph->model->arena, "%s%s%s", batch.labels, rows.labels, columns.labels);
    Value *sizes[] = {emit_size_of(emitter, equation, batch), emit_size_of(emitter, equation, rows),
                      emit_size_of(emitter, equation, columns)};
    return emit_reshape_to(emitter, arrange(emitter, factor, order), emit_concat(emitter, sizes, COUNT_OF(sizes), 0));
}

static Factor contract(Emitter *emitter, const Equation *equation, Factor a, Factor b, const char *needed) {
    Term shared = sift(a.term, b.term.labels, true), batch = sift(shared, needed, true),
         summed = sift(shared, needed, false);
    Term rows = sift(a.term, shared.labels, false), columns = sift(b.term, shared.labels, false);
    const char *labels =
        arena_printf(&emitter->graph->model->arena, "%s%s%s", batch.labels, rows.labels, columns.labels);
    if (strlen(labels) > MAX_RANK) {
        emitter->failed = !FAIL_UNSUPPORTED(emitter->error, "the rank is above the limit of %d", MAX_RANK);
        return a;
    }

    if (a.value->type != b.value->type) {
        a.value = emit_widen(emitter, a.value);
        b.value = emit_widen(emitter, b.value);
    }

    Value *product = emit_product(emitter, as_batch_of_matrices(emitter, equation, a, batch, rows, summed),
                                  as_batch_of_matrices(emitter, equation, b, batch, summed, columns));
    Factor result = {emit_reshape_to(emitter, product, emit_shape_of(emitter, equation, labels))};
    memcpy(result.term.labels, labels, strlen(labels));
    return result;
}

/* The labels of the result and of the operands from `slot` on. */
static const char *labels_from(const Node *node, const Equation *equation, int slot, const char *also) {
    const char *labels = arena_printf(node_arena(node), "%s%s", equation->result.labels, also);
    for (; slot < node->input_count; slot++)
        labels = arena_printf(node_arena(node), "%s%s", labels, equation->operands[slot].labels);
    return labels;
}

static bool einsum_expand(Emitter *emitter, Node *node) {
    Equation equation;
    Factor total = {0};
    if (!parse_equation(node, &equation, emitter->error)) return false;
    emit_label_sizes(emitter, node, &equation);

    for (int slot = 0; slot < node->input_count; slot++) {
        if (emitter->failed) return true;
        Term term = equation.operands[slot];
        Factor factor = {.value = node->inputs[slot], .term = term};
        const Shape whole = shape_of(&equation, term.labels);
        if (!shape_equal(&whole, &factor.value->shape))
            factor.value = EMIT(emitter, expand, factor.value, emit_shape_of(emitter, &equation, term.labels));
        factor = take_diagonals(emitter, &equation, factor);
        factor = sum_unneeded(emitter, factor, labels_from(node, &equation, slot + 1, total.term.labels));
        total = slot ? contract(emitter, &equation, total, factor, labels_from(node, &equation, slot + 1, "")) : factor;
    }
    if (!emitter->failed) emit_replace(emitter, node->outputs[0], arrange(emitter, total, equation.result.labels));
    return true;
}

const OpDef op_einsum = {.name = "Einsum",
                         .amp = AMP_LOW,
                         .traits = OP_MATMUL_OR_CONV | OP_EXPANDS_ALIKE,
                         .supports = einsum_supports,
                         .infer = einsum_infer,
                         .work = einsum_work,
                         .expand = einsum_expand};
