/* The shape arithmetic of a graph, recorded while it is specialised, so that it can be replayed for other sizes.
 *
 * Shapes that are equal at the recorded sizes are one term, and so are known values with equal contents. Nodes that do
 * the same to the same terms are one fact, so thirty layers leave the facts of one. A replay infers each fact anew: the
 * first to give a term defines it, and all others must agree. If they do, then by induction every value of the graph is
 * what its term says. No op needs to know of symbols.
 *
 * A replay also keeps equal sizes equal, and 0 and 1 what they are. Those are all the facts about sizes on which a
 * fusion, or an expansion with OP_EXPANDS_ALIKE, may rest. Any other expansion pins its operands to their sizes.
 * A node of unknown shapes leaves no fact: nothing has been decided of it, and a later segment has a trace of its own.
 */
#pragma once

#include "ir/graph.h"

typedef struct Trace Trace;

Trace *trace_create(const Model *like);
void trace_free(Trace *trace);

/* `value` is the input with this index, or the constant that stands for its contents. */
void trace_input(Trace *trace, int index, const Value *value);
/* For each node, once it is inferred; and again if it is then expanded. */
void trace_node(Trace *trace, const Node *node);
void trace_expansion(Trace *trace, const Node *node);

/* False if the graph would be specialised otherwise for these inputs. The first replay that succeeds decides what
 * varies: from then on, everything that it left as recorded must stay so. */
bool trace_replay(Trace *trace, const Tensor *inputs);
/* Where each replay leaves the contents of a known value; NULL if they do not vary. */
const Tensor *trace_varying_contents(const Trace *trace, const Value *value);
