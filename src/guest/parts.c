/* Grouping the nodes that we could run into parts, and giving back those that do not pay.
 *
 * A host runs a part as one node, so no path may leave it and come back. Each node therefore gets a level, which goes
 * up wherever a path leaves our nodes, and our nodes of one level are one part. */
#include "guest/guest.h"
#include "ops/infer.h"

#include <stdlib.h>

/* Plain loops may eat this share of what the products gain, since cutting them out has a price too. */
static const double PLAIN_SHARE = 0.1;
/* With less of the work than this, both sides' threads would be busy in turns for a gain that few would notice. */
static const double LEAST_WORK_SHARE = 0.75;

static int compare_plain_losses(const void *a, const void *b) {
    return COMPARE((*(Placement *const *)a)->costs.plain_loss, (*(Placement *const *)b)->costs.plain_loss);
}

static void leave_costly_loops(const Survey *survey) {
    LIST(Placement *) plain = {0};
    double budget = 0;
    for (int i = 0; i < survey->placements.count; i++) {
        Placement *placement = &survey->placements.items[i];
        if (placement->reason) continue;
        budget += PLAIN_SHARE * placement->costs.gain;
        if (placement->costs.plain_loss && !placement->needs_us) PUSH(survey->arena, plain, placement);
    }

    if (plain.count) qsort((void *)plain.items, (size_t)plain.count, sizeof(Placement *), compare_plain_losses);
    for (int i = 0; i < plain.count; i++) {
        budget -= plain.items[i]->costs.plain_loss;
        if (budget < 0) plain.items[i]->reason = "we would run it as plain loops";
    }
}

static bool is_tensor(const Value *value) {
    return !value || dtype_size(value->type);
}

static bool touches_only_tensors(const Node *node, Arena *arena) {
    Values operands = node_operands(node, arena);
    for (int i = 0; i < operands.count; i++)
        if (!is_tensor(operands.items[i])) return false;
    for (int slot = 0; slot < node->output_count; slot++)
        if (!is_tensor(node->outputs[slot])) return false;
    return true;
}

static bool is_whole(const Survey *survey) {
    for (int i = 0; i < survey->placements.count; i++)
        if (survey->placements.items[i].reason) return false;
    return true;
}

/* Only tensors pass a border. Inside a graph that we take whole, there is none. */
static void leave_sequences(const Survey *survey) {
    const Graph *graph = survey->model->graph;
    bool has_border = !is_whole(survey) || !touches_only_tensors(graph->sink, survey->arena);
    for (int i = 0; i < graph->inputs.count; i++) has_border |= !is_tensor(graph->inputs.items[i]);

    for (int i = 0; has_border && i < survey->placements.count; i++) {
        Placement *placement = &survey->placements.items[i];
        if (!placement->reason && !touches_only_tensors(placement->node, survey->arena))
            placement->reason = "it takes or gives something other than a tensor of numbers";
    }
}

/* Makes the levels the parts, and returns their number. Some may be empty. */
static int assign_levels(const Survey *survey) {
    int *levels = NEW_ARRAY(survey->arena, int, survey->model->node_count), count = 0;
    for (int i = 0; i < survey->placements.count; i++) {
        Placement *own = &survey->placements.items[i];
        Values operands = node_operands(own->node, survey->arena);
        int *level = &levels[own->node->id];
        for (int j = 0; j < operands.count; j++) {
            const Node *producer = operands.items[j]->producer;
            if (!producer) continue;
            bool leaves = !survey->by_node[producer->id]->reason && own->reason;
            *level = MAX(*level, levels[producer->id] + leaves);
        }
        own->part = own->reason ? NO_PART : *level;
        count = MAX(count, own->part + 1);
    }
    return count;
}

static int part_of(const Survey *survey, Node *node) {
    const Placement *placement = node ? survey->by_node[node_ancestor_in(node, survey->model->graph)->id] : NULL;
    return placement ? placement->part : NO_PART;
}

/* `listed_for` has, for each part, one more than the id of its latest input. */
static void add_to_borders(const Survey *survey, Value *value, Border *borders, int *listed_for) {
    int maker = part_of(survey, value->producer);
    bool leaves = false;
    EACH_USE (use, value) {
        int reader = part_of(survey, use->node);
        leaves |= reader != maker;
        if (reader == maker || reader == NO_PART || listed_for[reader] == value->id + 1 || value_source_weight(value))
            continue;
        listed_for[reader] = value->id + 1;
        PUSH(survey->arena, borders[reader].inputs, value->name);
        if (value->producer) borders[reader].elements += survey->elements[value->id];
    }

    if (!leaves || maker == NO_PART) return;
    PUSH(survey->arena, borders[maker].outputs, value->name);
    if (!value_is_output(value)) borders[maker].elements += survey->elements[value->id];
}

Border *parts_find_borders(const Survey *survey, int count) {
    const Graph *graph = survey->model->graph;
    Border *borders = NEW_ARRAY(survey->arena, Border, count);
    int *listed_for = NEW_ARRAY(survey->arena, int, count);
    for (int i = 0; i < graph->inputs.count; i++) add_to_borders(survey, graph->inputs.items[i], borders, listed_for);
    EACH_NODE (node, graph)
        for (int slot = 0; slot < node->output_count; slot++)
            if (node->outputs[slot]) add_to_borders(survey, node->outputs[slot], borders, listed_for);
    return borders;
}

typedef struct {
    Costs costs;
    double work;
    bool needs_us;
    const char *reason; /* NULL if it is taken */
    int number;         /* among those that are */
} Candidate;

static Candidate *total_candidates(const Survey *survey, int count, double *all_work) {
    Candidate *candidates = NEW_ARRAY(survey->arena, Candidate, count);
    for (int i = 0; i < survey->placements.count; i++) {
        const Placement *placement = &survey->placements.items[i];
        *all_work += placement->work;
        if (placement->part == NO_PART) continue;
        Candidate *candidate = &candidates[placement->part];
        candidate->costs.gain += placement->costs.gain;
        candidate->costs.loss += placement->costs.loss + placement->costs.plain_loss;
        candidate->work += placement->work;
        candidate->needs_us |= placement->needs_us;
    }
    return candidates;
}

static const char *why_not_worth_it(const Survey *survey, const Candidate *candidate, double border_loss) {
    if (candidate->needs_us || survey->options->takes_all) return NULL;
    if (!candidate->costs.gain) return "no product of fixed fp32 weights lies in its part of the graph";
    if (candidate->costs.gain <= candidate->costs.loss) return "its part of the graph has too few products to gain";
    if (candidate->costs.gain <= candidate->costs.loss + border_loss)
        return "its part of the graph would gain less than its borders cost";
    return NULL;
}

static Candidate *judge_candidates(const Survey *survey, int count) {
    const Border *borders = parts_find_borders(survey, count);
    const bool has_borders = !is_whole(survey);
    double all_work = 0, own_work = 0;
    bool is_needed = survey->options->takes_all;
    Candidate *candidates = total_candidates(survey, count, &all_work);
    for (int i = 0; i < count; i++) {
        Candidate *candidate = &candidates[i];
        candidate->reason = why_not_worth_it(survey, candidate, has_borders ? costs_of_border(borders[i].elements) : 0);
        if (!borders[i].outputs.count) candidate->reason = "nothing reads its results";
        if (candidate->reason) continue;
        own_work += candidate->work;
        is_needed |= candidate->needs_us;
    }

    if (is_needed || own_work >= LEAST_WORK_SHARE * all_work) return candidates;
    for (int i = 0; i < count; i++)
        if (!candidates[i].reason) candidates[i].reason = "too much of the model's work is left to the host";
    return candidates;
}

void parts_choose(Survey *survey) {
    if (!survey->options->takes_all) leave_costly_loops(survey);
    leave_sequences(survey);
    int count = assign_levels(survey);
    Candidate *candidates = judge_candidates(survey, count);
    for (int i = 0; i < count; i++) candidates[i].number = candidates[i].reason ? NO_PART : survey->part_count++;

    for (int i = 0; i < survey->placements.count; i++) {
        Placement *placement = &survey->placements.items[i];
        if (placement->part == NO_PART) continue;
        placement->reason = candidates[placement->part].reason;
        placement->part = candidates[placement->part].number;
    }
}
