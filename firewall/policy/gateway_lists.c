#include "firewall/policy/gateway_lists.h"

#include <strings.h>

#include "core/buffer.h"
#include "core/mem.h"
#include "core/ports.h"
#include "core/prefix.h"
#include "core/text.h"
#include "firewall/policy/list_file.h"

#define PINHOLES_TEXT_MAX 300 /* so that the error is not cut */

/* No top-level domain is a number, and every spelling of an IPv4 address ends in one. */
bool name_is_address(const char *name)
{
	const char *dot = strrchr(name, '.');
	const char *last = dot ? dot + 1 : name;

	if (strchr(name, ':'))
		return true;
	if (text_starts(last, "0x"))
		return !last[2 + strspn(last + 2, TEXT_HEX_DIGITS)];
	return *last && !last[strspn(last, "0123456789")];
}

static char *entry_port_key(const char *entry, uint16_t port)
{
	return text_format("%s:%u", entry, port);
}

bool gateway_entry_names_port(const struct gateway_settings *settings, const char *entry,
			      uint16_t port)
{
	scoped_free char *key = entry_port_key(entry, port);

	return map_find_text(&settings->entry_ports, key);
}

bool gateway_entry_has_port(const struct gateway_settings *settings, const char *entry,
			    uint16_t port)
{
	return !map_find_text(&settings->entries_with_ports, entry) ||
	       gateway_entry_names_port(settings, entry, port);
}

/* Call it before the entry is added. Once it is listed without a port, it has them all. */
static void note_port(struct gateway_settings *s, const char *entry, struct entry_port given)
{
	void *limited = map_find_text(&s->entries_with_ports, entry);

	if (!given.port) {
		if (limited)
			map_remove(&s->entries_with_ports, limited);
		return;
	}
	if (!map_find_text(&s->names.entries, entry))
		map_add_text(&s->entries_with_ports, entry, NULL);

	scoped_free char *key = entry_port_key(entry, given.port);

	*(struct entry_port *)map_add_text(&s->entry_ports, key, NULL) = given;
}

static int add_name(const struct setting_value *v, const char *word, struct err *e)
{
	struct gateway_settings *s = v->target;
	scoped_free char *host = text_copy(word);
	uint16_t port;

	if (list_entry_cut_port(host, &port, e) < 0)
		return -1;

	scoped_free char *name = text_lower(text_copy(host));

	if (text_ends(name, "."))
		name[strlen(name) - 1] = '\0';
	if (!strchr(name, '/') && name_is_address(name))
		return err_set(e, 0,
			       "'%.80s' is no host name; for an address, add a pinhole to [egress]",
			       word);
	if (s->names.entries.count >= GATEWAY_NAMES_MAX ||
	    s->entry_ports.count >= GATEWAY_NAMES_MAX)
		return err_set(e, 0, "the lists take at most %d names", GATEWAY_NAMES_MAX);
	note_port(s, name, (struct entry_port){ v->line, port });
	return domains_add(&s->names, host,
			   text_starts(v->setting->key, "read") ? CLASS_READ : CLASS_WRITE, e);
}

int gateway_lists_read_name(const struct setting_value *v, struct err *e)
{
	return add_name(v, v->text, e);
}

/* Returns whether the word is an address or a prefix. */
static bool note_pinhole(struct gateway_settings *s, const char *word)
{
	scoped_free char *host = text_copy(word);
	struct prefix prefix;
	uint16_t port;

	if (list_entry_cut_port(host, &port, ERR_IGNORED) < 0 ||
	    prefix_parse(host, &prefix, ERR_IGNORED) < 0)
		return false;
	names_format(&s->pinholes, "'allow = tcp %s:%u'", prefix_format(&prefix).text,
		     port ? port : PORT_HTTPS);
	return true;
}

/* All at once, so that a list from another proxy is not mended one error at a time. */
static int refuse_addresses(const struct names *pinholes, const char *file, struct err *e)
{
	scoped_buffer struct buffer text = { 0 };
	size_t shown = 0;

	for (; shown < pinholes->count && text.len < PINHOLES_TEXT_MAX; shown++)
		buffer_format(&text, "%s%s", shown ? ", " : "", pinholes->items[shown]);
	if (shown < pinholes->count)
		buffer_format(&text, " and %zu more", pinholes->count - shown);
	return err_set(
		e, 0,
		"%.80s has %zu address%s, and the gateway serves only names; in %s place, add "
		"to [egress] %s",
		file, pinholes->count, text_agreeing(pinholes->count, "", "es"),
		text_agreeing(pinholes->count, "its", "their"), text.data);
}

static int add_listed(const struct setting_value *v, const char *word, struct err *e)
{
	struct gateway_settings *s = v->target;

	if (note_pinhole(s, word))
		return 0;
	if (!s->bare_line && list_entry_is_bare(word)) {
		s->bare_line = v->line;
		TEXT_PUT(s->bare_word, "%s", word);
	}
	return add_name(v, word, e);
}

int gateway_lists_read_file(const struct setting_value *v, struct err *e)
{
	const struct gateway_settings *s = v->target;
	const int result = list_file_read(v, add_listed, e);
	struct err addresses;

	if (!s->pinholes.count)
		return result;
	if (result == 0)
		return refuse_addresses(&s->pinholes, v->text, e);
	refuse_addresses(&s->pinholes, v->text, &addresses);
	return err_append(e, "; and %s", addresses.text);
}

int gateway_lists_read_inspected(const struct setting_value *v, struct err *e)
{
	struct gateway_settings *s = v->target;

	if (text_equal(v->text, "*") || strcasecmp(v->text, "all") == 0) {
		s->inspects_all = true;
		return 0;
	}
	scoped_free char *name = text_lower(text_copy(v->text));

	if (name_is_address(name))
		return err_set(e, 0, "'%.80s' is no host name; give a name, without a port",
			       v->text);
	return domains_add(&s->inspected, v->text, 1, e);
}

bool gateway_inspects(const struct gateway_settings *settings, const char *name)
{
	return settings->inspects_all || domains_match(&settings->inspected, name, NULL);
}
