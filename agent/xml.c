#include "agent/xml.h"

#include <expat.h>
#include <limits.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

struct builder {
	XML_Parser parser;
	json_t *open[XML_DEPTH_MAX + 1]; /* the first holds the root */
	size_t depth;
	const char *refusal;
};

static json_t *children_of(const json_t *element)
{
	return json_object_get(element, "children");
}

static void refuse(struct builder *b, const char *why)
{
	b->refusal = why;
	XML_StopParser(b->parser, XML_FALSE);
}

static void on_start(void *context, const char *name, const char **attributes)
{
	struct builder *b = context;

	if (b->refusal || b->depth == XML_DEPTH_MAX) {
		refuse(b, "it is nested too deeply");
		return;
	}
	json_t *element = json_build("{ss s{} s[]}", "name", name, "attributes", "children");

	for (; *attributes; attributes += 2)
		json_put(json_object_get(element, "attributes"), attributes[0],
			 json_text(attributes[1]));
	json_push(children_of(b->open[b->depth]), element);
	b->open[++b->depth] = element;
}

static void on_end(void *context, const char *name)
{
	struct builder *b = context;

	(void)name;
	b->depth -= !b->refusal;
}

static void on_text(void *context, const char *text, int len)
{
	const struct builder *b = context;

	json_t *children = children_of(b->open[b->depth]);
	json_t *last = json_array_get(children, json_array_size(children) - 1);
	/* Expat splits a text at lines and entities, and a censor must see it whole. */
	scoped_free char *whole = text_format(
		"%s%.*s", json_is_string(last) ? json_string_value(last) : "", len, text);

	if (json_is_string(last))
		json_array_remove(children, json_array_size(children) - 1);
	json_push(children, json_text(whole));
}

static void on_doctype(void *context, const char *name, const char *system, const char *public,
		       int subset)
{
	(void)name, (void)system, (void)public, (void)subset;
	refuse(context, "it has a DOCTYPE");
}

json_t *xml_parse(const char *text, size_t len, struct err *e)
{
	scoped_json json_t *document = json_build("{s[]}", "children");
	struct builder b = { .parser = mem_must(XML_ParserCreate(NULL)), .open = { document } };

	XML_SetUserData(b.parser, &b);
	XML_SetElementHandler(b.parser, on_start, on_end);
	XML_SetCharacterDataHandler(b.parser, on_text);
	XML_SetStartDoctypeDeclHandler(b.parser, on_doctype);
	const bool parsed =
		len <= INT_MAX && XML_Parse(b.parser, text, (int)len, XML_TRUE) == XML_STATUS_OK;

	if (!parsed)
		err_set(e, 0, "line %lu: %s", XML_GetCurrentLineNumber(b.parser),
			b.refusal ? b.refusal : XML_ErrorString(XML_GetErrorCode(b.parser)));
	XML_ParserFree(b.parser);
	return parsed ? json_incref(json_array_get(children_of(document), 0)) : NULL;
}

json_t *xml_child(const json_t *element, const char *name)
{
	json_t *child;
	size_t i;

	json_array_foreach(children_of(element), i, child) {
		if (text_equal(json_get_text(child, "name"), name))
			return child;
	}
	return NULL;
}

const char *xml_attribute(const json_t *element, const char *name)
{
	return json_get_text(json_object_get(element, "attributes"), name);
}

struct printer {
	struct names pieces;
	xml_censor *censor;
	const char *replacement;
};

static void put(struct printer *p, char *piece)
{
	names_add(&p->pieces, piece);
	free(piece);
}

static void put_text(struct printer *p, const char *element, const char *attribute,
		     const char *value)
{
	static const char *const entities[][2] = {
		{ "&", "&amp;" }, { "<", "&lt;" }, { ">", "&gt;" }, { "'", "&apos;" }
	};
	char *text = text_copy(p->censor(element, attribute, value) ? p->replacement : value);

	for (size_t i = 0; i < ARRAY_LEN(entities); i++) {
		scoped_free char *before = text;

		text = text_replace(before, entities[i][0], entities[i][1]);
	}
	put(p, text);
}

static void put_start_tag(struct printer *p, const json_t *element)
{
	const char *name = json_get_text(element, "name");
	const char *key;
	const json_t *value;

	put(p, text_format("<%s", name));
	json_object_foreach(json_object_get(element, "attributes"), key, value) {
		put(p, text_format(" %s='", key));
		put_text(p, name, key, json_string_value(value));
		names_add(&p->pieces, "'");
	}
	names_add(&p->pieces, json_array_size(children_of(element)) ? ">" : "/>");
}

char *xml_format(const json_t *root, xml_censor *censor, const char *replacement)
{
	struct printer p = { .censor = censor, .replacement = replacement };
	struct {
		const json_t *element;
		size_t next;
	} open[XML_DEPTH_MAX] = { { root, 0 } };

	put_start_tag(&p, root);
	for (size_t depth = 1; depth > 0;) {
		const json_t *element = open[depth - 1].element;
		const char *name = json_get_text(element, "name");
		const json_t *child = json_array_get(children_of(element), open[depth - 1].next++);

		if (child && censor(name, NULL, NULL)) {
			names_add(&p.pieces, replacement);
			open[depth - 1].next = json_array_size(children_of(element));
		} else if (json_is_string(child)) {
			put_text(&p, name, NULL, json_string_value(child));
		} else if (child) {
			put_start_tag(&p, child);
			open[depth].element = child;
			open[depth++].next = 0;
		} else {
			if (json_array_size(children_of(element)))
				put(&p, text_format("</%s>", name));
			depth--;
		}
	}
	names_add(&p.pieces, "\n");
	char *text = names_join(&p.pieces);

	names_free(&p.pieces);
	return text;
}
