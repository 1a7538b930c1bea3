/* The graph: models, nodes and values, and the edits that keep their edges right.
 *
 * Everything lives in the model's arena and never moves. Ids are dense over a whole model, so that a pass can index
 * arrays of its own. `extra` holds, in wire format, the ONNX fields that we do not interpret. */
#pragma once

#include "base/table.h"
#include "ir/constant.h"

enum { MAX_NODES = 1 << 24, MAX_NESTING = 32, MAX_SCOPE_DEPTH = 64 };

typedef struct Model Model;
typedef struct Graph Graph;
typedef struct Node Node;
typedef struct Value Value;
typedef struct OpDef OpDef;
typedef LIST(Value *) Values;
typedef LIST(Node *) Nodes;

/* One reading of a value: by a node of its graph, by a node of a subgraph, or by a graph's sink. */
typedef struct Use {
    Node *node;
    int slot;
    struct Use *previous, *next;
} Use;

/* What the file says of a value, as opposed to what inference finds. */
typedef struct {
    DType type, element;
    Shape shape;
    const char **symbols; /* NULL, or for each dimension its name or NULL */
    Bytes whole_type;     /* the TypeProto, if it says more than the fields above */
    Bytes extra;
} Declaration;

struct Value {
    const char *name;
    int id;
    DType type;
    DType element; /* of a sequence */
    Shape shape;
    bool is_input;       /* with `constant` too, a default that the caller may override */
    bool guessed;        /* shape and `known` rest on sizes assumed for symbolic dimensions */
    bool measured;       /* `known` follows from the sizes of other values */
    const Tensor *known; /* the contents, where they are small and inference has found them */
    const Constant *constant;
    Declaration *declared;
    Graph *graph;
    Node *producer;
    Use *uses;
};

/* Numbered as in ONNX. Other kinds pass through in `extra`. */
typedef enum {
    ATTRIBUTE_NONE,
    ATTRIBUTE_FLOAT,
    ATTRIBUTE_INT,
    ATTRIBUTE_STRING,
    ATTRIBUTE_TENSOR,
    ATTRIBUTE_GRAPH,
    ATTRIBUTE_FLOATS,
    ATTRIBUTE_INTS,
    ATTRIBUTE_STRINGS,
} AttributeKind;

/* A single number or string is a list of one. Strings are also NUL-terminated. */
typedef struct {
    const char *name;
    AttributeKind kind;
    int count;
    const int64_t *ints;
    const float *floats;
    const Bytes *strings;
    const Constant *tensor;
    Graph *graph;
    const char *reference; /* in a function: the caller's attribute that this one stands for */
    Bytes extra;
} Attribute;
typedef LIST(Attribute) Attributes;

typedef struct {
    const char *key, *value;
} Property;
typedef LIST(Property) Properties;

typedef struct {
    const char *domain;
    int version;
} Opset;
typedef LIST(Opset) Opsets;

typedef struct {
    const char *name, *domain, *overload;
    Strings parameters; /* attributes without a default */
    Attributes defaults;
    Opsets opsets;
    Graph *body;
    int height; /* the longest chain of calls that starts here, itself included */
    Bytes extra;
} Function;

/* In the copy for execution: how a node shares the kernel of the one before it. */
typedef enum {
    JOINS_NONE,
    JOINS_AS_EPILOGUE,      /* the kernel applies it to its result */
    JOINS_AS_SECOND_RESULT, /* the kernel stores its result in this type too */
    JOINS_AS_CONSUMER,      /* its kernel runs the other, a piece at a time */
} Joining;

/* What the passes over the copy for execution record of a node, beside its attributes. */
typedef struct {
    const struct KernelSpec *spec; /* of a node that fusion made */
    struct Draws *draws;           /* of a Draw: the context's */
    struct Meter *meter;           /* of a Tap */
    int64_t output;                /* of an Append: the graph's output that it grows into */
    bool wide_result;              /* its first result is fp32, though its operands may be bf16 */
    bool implied;      /* a cast that stands for an op's own rounding of its result, which fusion may skip */
    bool sizes_pinned; /* a fusion has baked its operands' sizes into it */
} Annotations;

/* Of a foreign op that standard ones stand for. */
typedef struct {
    const char *type, *label, *reason;
} Replacement;

struct Node {
    const char *type, *domain, *name, *overload; /* never NULL */
    const OpDef *op;                             /* NULL for an op without a record */
    Function *callee;
    const Replacement *replacement; /* NULL, or what it is a part of */
    const struct Ruling *ruling;    /* NULL, or its precision as decided elsewhere; a copy of the model has none */
    const Node *origin;             /* NULL, or the first of the nodes that it is a copy or an expansion of */
    int id, line;
    Joining joins;
    int input_count, output_count;
    Value **inputs, **outputs; /* NULL where an optional one is left out */
    Use *uses;                 /* one for each input */
    Attributes attributes;
    Annotations annotations;
    const char *scope;     /* a path such as "head/block1", if the file gave one outright; else NULL */
    uint64_t guard_levels; /* bit i: component i of `scope` is a guard */
    Properties metadata;
    Bytes extra;
    Graph *graph; /* NULL once removed */
    Node *previous, *next;
};

struct Graph {
    const char *name;
    Model *model;
    Node *owner;        /* of a subgraph */
    Function *function; /* that this graph is the body of, or is nested in */
    Values inputs, initializers;
    Node *first, *last;
    Node *sink; /* not in the list of nodes; its inputs are the graph's outputs */
    Bytes extra;
};

typedef struct {
    const char *path;
    Bytes bytes;             /* none in a copy of the model */
    struct Mapping *mapping; /* NULL for a file without a name, which nobody can change */
    bool is_borrowed;        /* from the model that this one is a copy of */
} SourceFile;

/* Gives the memory that stands for a side file of this name; none if there is no such. */
typedef struct {
    Bytes (*find)(void *argument, const char *name);
    void *argument;
} Lender;

struct Model {
    Arena arena;
    const char *path;
    int ir_version;
    Opsets opsets;
    Graph *graph;
    LIST(Function *) functions;
    Bytes extra;
    LIST(SourceFile) files;      /* mapped for as long as the model lives */
    Bytes image;                 /* what it was read from, if that was memory */
    const Lender *lender;        /* NULL, or while the model is read from memory: what stands for side files */
    bool needs_gradients;        /* a copy for execution, whose recurrences must therefore be unrolled */
    bool carries_state;          /* a copy for execution, whose caches may grow in place */
    bool external_weights;       /* the source was ONNX with a side file */
    int node_count, value_count; /* ids given out so far */
    Table names;                 /* of values and nodes, filled when the first fresh name is asked for */
};

/* The current node may be removed, and nodes put right after it are not visited. */
#define EACH_NODE(node, graph)                                                                                         \
    for (Node * (node) = (graph)->first, *following; (node) && (following = (node)->next, true); (node) = following)
#define EACH_NODE_REVERSED(node, graph)                                                                                \
    for (Node * (node) = (graph)->last, *preceding; (node) && (preceding = (node)->previous, true); (node) = preceding)
/* The current use may be redirected. */
#define EACH_USE(use, value)                                                                                           \
    for (Use * (use) = (value)->uses, *next_use; (use) && (next_use = (use)->next, true); (use) = next_use)
#define EACH_BODY(body, node)                                                                                          \
    for (Graph * (body) = node_next_body(node, NULL); (body); (body) = node_next_body(node, body))

Model *model_create(const char *path);
void model_free(Model *model);
/* Maps a file for as long as the model lives. */
bool model_map_file(Model *model, const char *path, Bytes *bytes, Error *error);
/* Fails if one of those has changed, so that what was read from it cannot be trusted. */
bool model_check_files(const Model *model, Error *error);
/* Every node, in graph order with subgraphs after their owners, then those of the functions. */
Nodes model_nodes(const Model *model, Arena *arena);
/* Every value that is an input, an initializer or a result, in the same order. */
Values model_values(const Model *model, Arena *arena);
/* Of all its constants, as they would be written. */
double model_weight_bytes(const Model *model);
/* `wish`, or `wish` with a number after it, so that no value or node has the name. */
const char *model_fresh_name(Model *model, const char *wish);

/* The entry of the standard domain, or NULL. */
Opset *opsets_standard(const Opsets *opsets);
/* Raises the IR version to the lowest that has this opset and lets initializers be no inputs. */
void model_require_ir_for(Model *model, int opset);
/* The version of the standard domain in force in a graph; 0 if it is not imported. */
int graph_opset(const Graph *graph);

Graph *graph_create(Model *model, Node *owner, Function *function);
Value *graph_add_value(Graph *graph, const char *name);
void graph_add_input(Graph *graph, Value *value);
Value *graph_add_initializer(Graph *graph, const char *name, const Constant *constant);
/* A node with no edges yet, placed before `before`, or last if that is NULL. */
Node *graph_add_node(Graph *graph, Node *before, const char *type, int input_count, int output_count);
void graph_add_output(Graph *graph, Value *value);
/* The graph's nodes, by the names of their first results. */
Table graph_producers(const Graph *graph, Arena *arena);
/* Removes the nodes and initializers on which no output depends. */
void graph_prune(Graph *graph);

/* Adds slots as needed. */
void node_set_input(Node *node, int slot, Value *value);
void node_truncate_inputs(Node *node, int count);
void node_set_output(Node *node, int slot, Value *value);
void node_move(Node *node, Node *before);
void node_remove(Node *node);
Graph *node_next_body(const Node *node, const Graph *after);
/* The inputs that are present, then what the node's subgraphs capture from outside it. */
Values node_operands(const Node *node, Arena *arena);
/* The latter alone. */
Values node_captures(const Node *node, Arena *arena);
/* The node itself, or the one among its owners, that lies directly in `graph`. */
Node *node_ancestor_in(Node *node, const Graph *graph);
/* Its name or, lacking one, that of its first result. */
const char *node_label(const Node *node);
/* Puts `net.xml:14: Conv "conv3"` before the message, and is false. */
bool node_blame(const Node *node, Error *error);

static inline Value *node_input(const Node *node, int slot) {
    return slot < node->input_count ? node->inputs[slot] : NULL;
}

static inline Value *node_output(const Node *node, int slot) {
    return slot < node->output_count ? node->outputs[slot] : NULL;
}

/* The same for a node in all copies of a model. Only its address is to be used. */
static inline const Node *node_origin(const Node *node) {
    return node->origin ? node->origin : node;
}

static inline bool node_is_sink(const Node *node) {
    return node->graph->sink == node;
}

static inline Arena *node_arena(const Node *node) {
    return &node->graph->model->arena;
}

void value_set_constant(Value *value, const Constant *constant);
void value_replace_uses(Value *value, Value *replacement);
/* Its place among the results of its producer. */
int value_slot(const Value *value);
bool value_is_output(const Value *value);
/* The node that makes every use of the value, if there is one and it lies in the same graph. */
Node *value_sole_reader(const Value *value);

/* Whether the value is fixed in the file: an initializer that is no input, or the result of a Constant node. */
static inline bool value_is_constant(const Value *value) {
    return value->constant && !value->is_input;
}
