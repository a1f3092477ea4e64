#include "core/xml.h"

#include <expat.h>
#include <inttypes.h>
#include <limits.h>

#include "core/buffer.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

/* Expat 2.9 deprecates the forms that older releases have alone. */
#if XML_MAJOR_VERSION == 2 && XML_MINOR_VERSION < 9
#define XML_GetCurrentByteIndex64 XML_GetCurrentByteIndex
#define XML_GetCurrentByteCount64 XML_GetCurrentByteCount
#define XML_GetCurrentLineNumber64 XML_GetCurrentLineNumber
#endif

struct builder {
	XML_Parser parser;
	json_t *open[XML_DEPTH_MAX + 1]; /* the first holds the root */
	size_t depth;
	struct buffer text; /* Expat splits a text at lines and entities; this joins it */
	size_t elements;
	const char *refusal;
};

json_t *xml_children(const json_t *element)
{
	return json_object_get(element, "children");
}

static void refuse(struct builder *b, const char *why)
{
	b->refusal = why;
	XML_StopParser(b->parser, XML_FALSE);
}

static void end_text(struct builder *b)
{
	if (b->text.len)
		json_push(xml_children(b->open[b->depth]), json_text(b->text.data));
	buffer_clear(&b->text);
}

static void note_offset(const struct builder *b, const char *key, uint64_t beyond)
{
	if (b->depth == 2)
		json_put(b->open[2], key,
			 json_count((uint64_t)XML_GetCurrentByteIndex64(b->parser) + beyond));
}

static void on_start(void *context, const char *name, const char **attributes)
{
	struct builder *b = context;

	if (b->refusal || b->depth == XML_DEPTH_MAX || ++b->elements > XML_ELEMENTS_MAX) {
		refuse(b, "it is nested too deeply, or has too many elements");
		return;
	}
	end_text(b);
	json_t *element = json_build("{ss s{} s[]}", "name", name, "attributes", "children");

	for (; *attributes; attributes += 2)
		json_put(json_object_get(element, "attributes"), attributes[0],
			 json_text(attributes[1]));
	json_push(xml_children(b->open[b->depth]), element);
	b->open[++b->depth] = element;
	note_offset(b, "from", 0);
}

static void on_end(void *context, const char *name)
{
	struct builder *b = context;

	(void)name;
	if (b->refusal)
		return;
	end_text(b);
	note_offset(b, "to", (uint64_t)XML_GetCurrentByteCount64(b->parser));
	b->depth--;
}

static void on_text(void *context, const char *text, int len)
{
	struct builder *b = context;

	buffer_add(&b->text, text, (size_t)len);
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
		err_set(e, 0, "line %" PRIu64 ": %s",
			(uint64_t)XML_GetCurrentLineNumber64(b.parser),
			b.refusal ? b.refusal : XML_ErrorString(XML_GetErrorCode(b.parser)));
	XML_ParserFree(b.parser);
	buffer_free(&b.text);
	return parsed ? json_incref(json_array_get(xml_children(document), 0)) : NULL;
}

json_t *xml_child(const json_t *element, const char *name)
{
	json_each_item(xml_children(element), i, child) {
		if (xml_is(child, name))
			return child;
	}
	return NULL;
}

bool xml_is(const json_t *element, const char *name)
{
	return text_equal(json_get_text(element, "name"), name);
}

const char *xml_text(const json_t *element, const char *name)
{
	const char *text =
		json_string_value(json_array_get(xml_children(xml_child(element, name)), 0));

	return text ? text : "";
}

char *xml_escape(const char *text)
{
	static const char *const entities[UINT8_MAX + 1] = {
		['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['\''] = "&apos;"
	};
	struct buffer out = { 0 };

	for (; *text; text++) {
		const char *entity = entities[(uint8_t)*text];

		buffer_add(&out, entity ? entity : text, entity ? strlen(entity) : 1);
	}
	return buffer_take(&out);
}

const char *xml_attribute(const json_t *element, const char *name)
{
	return json_get_text(json_object_get(element, "attributes"), name);
}

struct printer {
	struct buffer text;
	xml_redactor *redact;
	const char *replacement;
};

static void put_text(struct printer *p, const char *element, const char *attribute,
		     const char *value)
{
	scoped_free char *escaped =
		xml_escape(p->redact(element, attribute, value) ? p->replacement : value);

	buffer_text(&p->text, escaped);
}

static void put_start_tag(struct printer *p, const json_t *element)
{
	const char *name = json_get_text(element, "name");

	buffer_format(&p->text, "<%s", name);
	json_each_member(json_object_get(element, "attributes"), key, value) {
		buffer_format(&p->text, " %s='", key);
		put_text(p, name, key, json_string_value(value));
		buffer_text(&p->text, "'");
	}
	buffer_text(&p->text, json_array_size(xml_children(element)) ? ">" : "/>");
}

char *xml_format(const json_t *root, xml_redactor *redact, const char *replacement)
{
	struct printer p = { .redact = redact, .replacement = replacement };
	struct {
		const json_t *element;
		size_t next;
	} open[XML_DEPTH_MAX] = { { root, 0 } };

	put_start_tag(&p, root);
	for (size_t depth = 1; depth > 0;) {
		const json_t *element = open[depth - 1].element;
		const char *name = json_get_text(element, "name");
		const json_t *child = json_array_get(xml_children(element), open[depth - 1].next++);

		if (child && redact(name, NULL, NULL)) {
			buffer_text(&p.text, replacement);
			open[depth - 1].next = json_array_size(xml_children(element));
		} else if (json_is_string(child)) {
			put_text(&p, name, NULL, json_string_value(child));
		} else if (child) {
			put_start_tag(&p, child);
			open[depth].element = child;
			open[depth++].next = 0;
		} else {
			if (json_array_size(xml_children(element)))
				buffer_format(&p.text, "</%s>", name);
			depth--;
		}
	}
	buffer_text(&p.text, "\n");
	return buffer_take(&p.text);
}
