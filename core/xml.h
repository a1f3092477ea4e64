/*
 * XML as a tree of JSON objects: { name, attributes, children }, where a child may be text. The
 * root's children also have from and to, their byte offsets in the source.
 */
#pragma once

#include <jansson.h>

#include "core/err.h"

#define XML_DEPTH_MAX 64
#define XML_ELEMENTS_MAX 100000

/* Returns the root element, or NULL. A DOCTYPE is refused. Comments are dropped. */
json_t *xml_parse(const char *text, size_t len, struct err *e);

/* The first child element of that name, or NULL. element may be NULL. */
json_t *xml_child(const json_t *element, const char *name);

json_t *xml_children(const json_t *element);
bool xml_is(const json_t *element, const char *name);

/* The text in the first child element of that name, or "". */
const char *xml_text(const json_t *element, const char *name);

/* Text made safe to stand between tags or in '...'. The caller frees it. */
char *xml_escape(const char *text);

/* "" if the element or the attribute is missing. */
const char *xml_attribute(const json_t *element, const char *name);

/*
 * Decides what is left out: an attribute's value; with a NULL attribute, a text in the element;
 * with a NULL value too, all that the element holds.
 */
typedef bool xml_redactor(const char *element, const char *attribute, const char *value);

/* The tree as XML again, with replacement for what is censored. The caller frees it. */
char *xml_format(const json_t *root, xml_redactor *redact, const char *replacement);
