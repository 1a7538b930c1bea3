/* From names and slices to subjects. */
#include "accuracy/criteria.h"
#include "accuracy/classes.h"
#include "base/layout.h"
#include "base/text.h"

#include <fnmatch.h>
#include <string.h>

bool criteria_have_limits(const Criteria *criteria) {
    return limits_given(&criteria->limits) || criteria->named.count || !isnan(criteria->max_drop);
}

typedef struct {
    Strings outputs; /* the model's */
    Subjects *subjects;
    Limits usual;
    Arena *arena;
    Error *error;
} Finder;

/* An exact name comes before a glob. */
static Strings match_outputs(const Finder *finder, const char *pattern) {
    Strings matches = {0};
    bool exact = strings_contain(&finder->outputs, pattern);
    for (int i = 0; i < finder->outputs.count; i++) {
        const char *name = finder->outputs.items[i];
        if (exact ? !strcmp(pattern, name) : !fnmatch(pattern, name, 0)) PUSH(finder->arena, matches, name);
    }
    return matches;
}

static bool matches_nothing(const Finder *finder, const char *pattern) {
    Nearest nearest = {.wanted = pattern};
    for (int i = 0; i < finder->outputs.count; i++) nearest_offer(&nearest, finder->outputs.items[i]);
    return FAIL_USAGE(finder->error, "\"%s\" matches no output%s", pattern, nearest_hint(&nearest, finder->arena));
}

static Subject *subject_named(const Finder *finder, const char *name, const char *output) {
    Subjects *subjects = finder->subjects;
    for (int i = 0; i < subjects->count; i++)
        if (!strcmp(subjects->items[i].name, name)) return &subjects->items[i];
    int index = PUSH(finder->arena, *subjects, (Subject){.name = name, .output = output, .limits = finder->usual});
    return &subjects->items[index];
}

static bool parse_bound(const char *text, int64_t open, int64_t *bound, Arena *arena) {
    text = text_trim(arena, text);
    *bound = open;
    return !*text || text_to_int(text, bound);
}

static bool parse_range(const char *text, AxisRange *range, Arena *arena) {
    const char *colon = strchr(text, ':');
    if (colon)
        return parse_bound(arena_strndup(arena, text, (size_t)(colon - text)), 0, &range->start, arena) &&
               parse_bound(colon + 1, INT64_MAX, &range->end, arena);
    if (!text_to_int(text, &range->start) || range->start == INT64_MAX) return false;
    range->end = range->start == -1 ? INT64_MAX : range->start + 1;
    return true;
}

/* `text` is what stands between the brackets. */
static bool parse_slice(const Finder *finder, const char *text, Subject *subject) {
    Strings items = {0};
    text_split(finder->arena, text, ",", &items);
    subject->slice.count = 0;
    bool from_last = false;
    for (int i = 0; i < items.count; i++) {
        if (!from_last && !strcmp(items.items[i], "...")) {
            from_last = true;
            continue;
        }
        AxisRange range = {.axis = from_last ? i - items.count : i};
        if (!parse_range(items.items[i], &range, finder->arena))
            return FAIL_USAGE(finder->error, "%s: \"%s\" is none of an index, START:END and ...", subject->name,
                              items.items[i]);
        PUSH(finder->arena, subject->slice, range);
    }
    return true;
}

static void override(double *limit, double given) {
    if (!isnan(given)) *limit = given;
}

static void override_limits(Limits *limits, const Limits *given) {
    override(&limits->max_error, given->max_error);
    override(&limits->min_top1, given->min_top1);
    override(&limits->min_cosine, given->min_cosine);
    override(&limits->rtol, given->rtol);
    override(&limits->atol, given->atol);
    override(&limits->etol, given->etol);
}

static bool apply_named(const Finder *finder, const NamedLimits *named) {
    Arena *arena = finder->arena;
    const char *target = named->target, *bracket = strrchr(target, '[');
    bool is_slice = bracket && target[strlen(target) - 1] == ']' && !strings_contain(&finder->outputs, target);
    const char *pattern = is_slice ? arena_strndup(arena, target, (size_t)(bracket - target)) : target;
    Strings matches = match_outputs(finder, pattern);
    if (!matches.count) return matches_nothing(finder, pattern);

    for (int i = 0; i < matches.count; i++) {
        const char *output = matches.items[i];
        Subject *subject =
            subject_named(finder, is_slice ? arena_printf(arena, "%s%s", output, bracket) : output, output);
        if (is_slice && !parse_slice(finder, arena_strndup(arena, bracket + 1, strlen(bracket) - 2), subject))
            return false;
        override_limits(&subject->limits, &named->limits);
        subject->is_named |= limits_given(&named->limits);
        subject->must_be_ranked |= !isnan(named->limits.min_top1);
    }
    return true;
}

bool criteria_find_subjects(const Criteria *criteria, const Model *model, Arena *arena, Subjects *subjects,
                            Error *error) {
    Finder finder = {.subjects = subjects, .usual = criteria->limits, .arena = arena, .error = error};
    const Node *sink = model->graph->sink;
    for (int slot = 0; slot < sink->input_count; slot++) {
        const char *name = sink->inputs[slot]->name;
        PUSH(arena, finder.outputs, name);
        if (!criteria->outputs.count)
            PUSH(arena, *subjects, (Subject){.name = name, .output = name, .limits = finder.usual});
    }

    for (int i = 0; i < criteria->outputs.count; i++) {
        NamedLimits chosen = {.target = criteria->outputs.items[i], .limits = NO_LIMITS};
        if (!apply_named(&finder, &chosen)) return false;
    }
    for (int i = 0; i < criteria->named.count; i++)
        if (!apply_named(&finder, &criteria->named.items[i])) return false;

    Table values = {0};
    for (int slot = 0; slot < sink->input_count; slot++)
        *table_slot(&values, arena, sink->inputs[slot]->name) = sink->inputs[slot];
    for (int i = 0; i < subjects->count; i++)
        subjects->items[i].classes = classes_find(table_get(&values, subjects->items[i].output));
    return true;
}

static int64_t position_in(int64_t position, int64_t size) {
    return clamp(position < 0 ? position + size : position, 0, size);
}

bool subject_select(const Subject *subject, const Table *outputs, Arena *arena, Tensor *part, Error *error) {
    const Tensor *whole = table_get(outputs, subject->output);
    if (!whole) return FAIL(error, "the second model has no output \"%s\"", subject->output);
    *part = *whole;
    if (!subject->slice.count) return true;

    Layout from = layout_dense(whole->type, &whole->shape);
    if (whole->type == TYPE_SEQUENCE || subject->slice.count > whole->shape.rank)
        return FAIL_USAGE(error, "%s does not fit an output of shape %s", subject->name,
                          shape_text(&whole->shape).text);
    for (int i = 0; i < subject->slice.count; i++) {
        AxisRange range = subject->slice.items[i];
        int axis = range.axis < 0 ? range.axis + whole->shape.rank : range.axis;
        int64_t start = position_in(range.start, whole->shape.dims[axis]);
        from.shape.dims[axis] = MAX(position_in(range.end, whole->shape.dims[axis]) - start, 0);
        from.offset += start * from.strides[axis];
    }
    /* An empty slice would meet every limit. */
    if (shape_count(&whole->shape) && !shape_count(&from.shape))
        return FAIL_USAGE(error, "%s is nothing of an output of shape %s", subject->name,
                          shape_text(&whole->shape).text);

    part->shape = from.shape;
    if (!tensor_allocate(part, arena, error)) return false;
    Layout to = layout_dense(part->type, &part->shape);
    layout_copy(part->data, &to, whole->data, &from);
    return true;
}
