/* Pairing outputs with inputs by their names. */
#include "base/text.h"
#include "runtime/state.h"

/* What the pattern's `*` stands for in the name, or "" if it has none; NULL if they do not match. */
static const char *match(const char *pattern, const char *name, Arena *arena) {
    const char *star = strchr(pattern, '*');
    if (!star) return strcmp(pattern, name) ? NULL : "";
    size_t before = (size_t)(star - pattern), after = strlen(star + 1), length = strlen(name);
    if (length < before + after || strncmp(pattern, name, before) != 0 || strcmp(star + 1, name + length - after) != 0)
        return NULL;
    return arena_strndup(arena, name + before, length - before - after);
}

static const char *substitute(const char *pattern, const char *text, Arena *arena) {
    const char *star = strchr(pattern, '*');
    return star ? arena_printf(arena, "%.*s%s%s", (int)(star - pattern), pattern, text, star + 1) : pattern;
}

static int count_stars(const char *pattern) {
    int count = 0;
    for (const char *star = pattern; (star = strchr(star, '*')); star++) count++;
    return count;
}

static bool find_input(const Graph *graph, const char *name, int *index, Arena *arena, Error *error) {
    Nearest nearest = {.wanted = name};
    for (*index = 0; *index < graph->inputs.count; ++*index)
        if (!strcmp(graph->inputs.items[*index]->name, name)) return true;
    for (int i = 0; i < graph->inputs.count; i++) nearest_offer(&nearest, graph->inputs.items[i]->name);
    return FAIL_USAGE(error, "there is no input \"%s\"%s", name, nearest_hint(&nearest, arena));
}

static bool add_pair(States *states, const Graph *graph, int output, int input, Arena *arena, Error *error) {
    const Value *from = graph->sink->inputs[output], *to = graph->inputs.items[input];
    if (!dtype_size(to->type) || (from->type && from->type != to->type))
        return FAIL_USAGE(error, "it is %s, and \"%s\" is %s; both must be tensors of one type", dtype_name(from->type),
                          to->name, dtype_name(to->type));
    for (int i = 0; i < states->count; i++) {
        const State *other = &states->items[i];
        if (other->input == input)
            return other->output == output || FAIL_USAGE(error, "\"%s\" is carried from another already", to->name);
    }
    PUSH(arena, *states, (State){.output = output, .input = input, .type = to->type});
    return true;
}

static bool add_matches(States *states, const Graph *graph, const char *outputs, const char *inputs, Arena *arena,
                        Error *error) {
    Nearest nearest = {.wanted = outputs};
    bool matched = false;
    for (int output = 0; output < graph->sink->input_count; output++) {
        const char *name = graph->sink->inputs[output]->name, *text = match(outputs, name, arena);
        int input;
        if (!text) {
            nearest_offer(&nearest, name);
            continue;
        }
        if (!find_input(graph, substitute(inputs, text, arena), &input, arena, error) ||
            !add_pair(states, graph, output, input, arena, error))
            return FAIL_IN(error, "cannot carry \"%s\"", name);
        matched = true;
    }
    return matched ||
           FAIL_USAGE(error, "cannot carry \"%s\": it matches no output%s", outputs, nearest_hint(&nearest, arena));
}

bool states_add(States *states, const Graph *graph, const char *output, const char *input, Arena *arena, Error *error) {
    if (count_stars(output) > 1 || count_stars(output) != count_stars(input))
        return FAIL_USAGE(error, "cannot carry \"%s\" to \"%s\": both need one *, or neither", output, input);
    int before = states->count;
    if (add_matches(states, graph, output, input, arena, error)) return true;
    states->count = before;
    return false;
}
