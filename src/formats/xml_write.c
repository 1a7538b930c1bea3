/* Model to XML. */
#include "base/text.h"
#include "formats/xml.h"
#include "formats/xml_stream.h"
#include "formats/xml_values.h"

#include <inttypes.h>

typedef struct {
    xmlTextWriter *xml;
    const SideFile *side;
    AttributeTyper *typer;
    Arena arena;
} Writer;

/* The <scope> and <guard> elements that are open. */
typedef struct {
    Strings names;
    uint64_t guard_levels;
} OpenScopes;

static void write_graph(Writer *writer, const Graph *graph);

static void put_text(Writer *writer, const char *attribute, const char *text) {
    if (text && *text) xml_attribute(writer->xml, attribute, xml_escape_text(&writer->arena, text, ""));
}

static void put_int(Writer *writer, const char *attribute, int64_t number) {
    xml_attribute(writer->xml, attribute, arena_printf(&writer->arena, "%" PRId64, number));
}

static void put_names(Writer *writer, const char *attribute, const Strings *names) {
    Strings items = {0};
    for (int i = 0; i < names->count; i++)
        PUSH(&writer->arena, items,
             xml_format_item((Bytes){(const uint8_t *)names->items[i], strlen(names->items[i])}, &writer->arena));
    if (items.count) xml_attribute(writer->xml, attribute, text_join(&writer->arena, &items, " "));
}

static void put_values(Writer *writer, const char *attribute, Value *const *values, int count) {
    Strings names = {0};
    for (int i = 0; i < count; i++) PUSH(&writer->arena, names, values[i] ? values[i]->name : "");
    put_names(writer, attribute, &names);
}

static void put_wire(Writer *writer, const char *element, Bytes bytes) {
    if (!bytes.size) return;
    xml_open(writer->xml, element);
    xml_content(writer->xml, xml_format_hex(bytes, &writer->arena));
    xml_close(writer->xml);
}

static void write_data(Writer *writer, const Constant *constant) {
    Arena *arena = &writer->arena;
    const Place *place = side_file_place(writer->side, constant);
    size_t size = constant_size(constant);
    xml_attribute(writer->xml, "type", xml_format_type(constant->type, arena));
    xml_attribute(writer->xml, "shape", xml_format_shape(&constant->shape, NULL, arena));
    if (place) {
        put_int(writer, "offset", (int64_t)place->offset);
        if (!dtype_bits(constant->type)) put_int(writer, "size", (int64_t)size);
        xml_attribute(writer->xml, "xxh3", arena_printf(arena, "%016" PRIx64, place->xxh3));
        return;
    }

    Tensor tensor = {constant->type, constant->shape, arena_alloc(arena, size)};
    constant_read(constant, tensor.data);
    const char *numbers = xml_format_numbers(&tensor, arena);
    if (numbers)
        xml_content(writer->xml, numbers);
    else
        xml_attribute(writer->xml, "hex", xml_format_hex((Bytes){tensor.data, size}, arena));
}

static void write_constant(Writer *writer, const char *name, const Constant *constant) {
    xml_open(writer->xml, "const");
    put_text(writer, "name", name);
    if (!constant->sparse) write_data(writer, constant);
    put_wire(writer, constant->sparse ? "sparse" : "extra", constant->extra);
    xml_close(writer->xml);
}

static void write_declaration(Writer *writer, const char *element, const Value *value) {
    const Declaration *declared = value->declared;
    xml_open(writer->xml, element);
    put_text(writer, "name", value->name);
    if (declared) {
        if (declared->type && declared->type < TYPE_SEQUENCE)
            xml_attribute(writer->xml, "type", xml_format_type(declared->type, &writer->arena));
        if (declared->shape.rank != UNKNOWN)
            xml_attribute(writer->xml, "shape", xml_format_shape(&declared->shape, declared->symbols, &writer->arena));
        put_wire(writer, "onnx-type", declared->whole_type);
        put_wire(writer, "extra", declared->extra);
    }
    xml_close(writer->xml);
}

static void write_attribute(Writer *writer, const Attribute *attribute) {
    xml_open(writer->xml, "attribute");
    xml_attribute(writer->xml, "name", xml_escape_text(&writer->arena, attribute->name, ""));
    xml_attribute(writer->xml, "type", xml_kind_name(attribute->kind, &writer->arena));
    if (attribute->reference) {
        put_text(writer, "ref", attribute->reference);
    } else if (attribute->tensor) {
        write_constant(writer, attribute->tensor->name, attribute->tensor);
    } else if (attribute->graph) {
        xml_open(writer->xml, "graph");
        put_text(writer, "name", attribute->graph->name);
        write_graph(writer, attribute->graph);
        xml_close(writer->xml);
    } else {
        xml_content(writer->xml, xml_format_attribute(attribute, &writer->arena));
    }
    put_wire(writer, "extra", attribute->extra);
    xml_close(writer->xml);
}

/* Whether the attribute reads back the same from an XML attribute of the <op>. */
static bool fits_short_form(const Writer *writer, const Node *node, const Attribute *attribute) {
    enum { LONGEST_SHORT = 256 };
    AttributeKind kind = ATTRIBUTE_NONE;
    return !*node->domain && (attribute->ints || attribute->floats || attribute->strings) && !attribute->extra.size &&
           attribute->count <= LONGEST_SHORT && !xml_is_op_keyword(attribute->name) &&
           writer->typer(node->type, graph_opset(node->graph), attribute->name, &kind, &(Error){0}) &&
           kind == attribute->kind;
}

static void write_op(Writer *writer, const Node *node) {
    const Attributes *attributes = &node->attributes;
    xml_open(writer->xml, "op");
    put_text(writer, "type", node->type);
    put_text(writer, "domain", node->domain);
    put_text(writer, "overload", node->overload);
    put_text(writer, "name", node->name);
    put_values(writer, "in", node->inputs, node->input_count);
    put_values(writer, "out", node->outputs, node->output_count);

    /* Attributes keep their order, so the short form ends at the first that does not fit it. */
    int i = 0;
    for (; i < attributes->count && fits_short_form(writer, node, &attributes->items[i]); i++)
        xml_attribute(writer->xml, attributes->items[i].name,
                      xml_format_attribute(&attributes->items[i], &writer->arena));

    for (; i < attributes->count; i++) write_attribute(writer, &attributes->items[i]);
    for (i = 0; i < node->metadata.count; i++) {
        xml_open(writer->xml, "meta");
        put_text(writer, "key", node->metadata.items[i].key);
        put_text(writer, "value", node->metadata.items[i].value);
        xml_close(writer->xml);
    }
    put_wire(writer, "extra", node->extra);
    xml_close(writer->xml);
}

static void change_scope(Writer *writer, OpenScopes *open, const char *scope, uint64_t guard_levels) {
    Strings names = {0};
    if (scope) text_split(&writer->arena, scope, "/", &names);
    names.count = MIN(names.count, MAX_SCOPE_DEPTH);
    int shared = 0;
    while (shared < MIN(names.count, open->names.count) && !strcmp(names.items[shared], open->names.items[shared]) &&
           !((guard_levels ^ open->guard_levels) >> shared & 1))
        shared++;

    for (int level = shared; level < open->names.count; level++) xml_close(writer->xml);
    for (int level = shared; level < names.count; level++) {
        xml_open(writer->xml, guard_levels >> level & 1 ? "guard" : "scope");
        put_text(writer, "name", names.items[level]);
    }
    *open = (OpenScopes){names, guard_levels};
}

static void write_value(Writer *writer, const Value *value) {
    if (value && value->declared && !value->is_input && !value_is_output(value))
        write_declaration(writer, "value", value);
}

static void write_graph(Writer *writer, const Graph *graph) {
    for (int i = 0; i < graph->inputs.count; i++) write_declaration(writer, "input", graph->inputs.items[i]);
    for (int i = 0; i < graph->initializers.count; i++) {
        write_constant(writer, graph->initializers.items[i]->name, graph->initializers.items[i]->constant);
        write_value(writer, graph->initializers.items[i]);
    }

    OpenScopes open = {0};
    EACH_NODE (node, graph) {
        change_scope(writer, &open, node->scope, node->guard_levels);
        write_op(writer, node);
        for (int slot = 0; slot < node->output_count; slot++) write_value(writer, node->outputs[slot]);
    }

    change_scope(writer, &open, NULL, 0);
    for (int slot = 0; slot < graph->sink->input_count; slot++)
        write_declaration(writer, "output", graph->sink->inputs[slot]);
    put_wire(writer, "extra", graph->function && !graph->owner ? graph->function->extra : graph->extra);
}

/* Comes last among an element's attributes, since it may add children. */
static void write_opsets(Writer *writer, const Opsets *opsets) {
    int first = opsets->count && !*opsets->items[0].domain;
    if (first) put_int(writer, "opset", opsets->items[0].version);
    for (int i = first; i < opsets->count; i++) {
        xml_open(writer->xml, "import");
        put_text(writer, "domain", opsets->items[i].domain);
        put_int(writer, "version", opsets->items[i].version);
        xml_close(writer->xml);
    }
}

static void write_function(Writer *writer, const Function *function) {
    xml_open(writer->xml, "function");
    xml_attribute(writer->xml, "name", xml_escape_text(&writer->arena, function->name, ""));
    put_text(writer, "domain", function->domain);
    put_text(writer, "overload", function->overload);
    put_names(writer, "parameters", &function->parameters);
    write_opsets(writer, &function->opsets);
    for (int i = 0; i < function->defaults.count; i++) write_attribute(writer, &function->defaults.items[i]);
    write_graph(writer, function->body);
    xml_close(writer->xml);
}

void xml_write_model(const Model *model, const SideFile *side, AttributeTyper *typer, FILE *stream) {
    Writer writer = {.xml = xml_begin(stream, "model", XML_MODEL_VERSION), .side = side, .typer = typer};
    put_text(&writer, "name", model->graph->name);
    put_text(&writer, "weights", side->name);
    put_int(&writer, "ir", model->ir_version);
    write_opsets(&writer, &model->opsets);
    write_graph(&writer, model->graph);
    for (int i = 0; i < model->functions.count; i++) write_function(&writer, model->functions.items[i]);
    put_wire(&writer, "model-extra", model->extra);
    xml_end(writer.xml);
    arena_free(&writer.arena);
}
