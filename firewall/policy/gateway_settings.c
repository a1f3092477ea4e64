#include "firewall/policy/gateway_settings.h"

#include "core/buffer.h"
#include "core/clock.h"
#include "core/mem.h"
#include "core/prefix.h"
#include "core/text.h"
#include "core/units.h"
#include "firewall/policy/list_file.h"

#define UPSTREAMS_MAX 8
#define PORT_HTTPS 443
#define PINHOLES_TEXT_MAX 400 /* so that the error is not cut */

const char *class_name(enum name_class class)
{
	static const char *const names[] = { [CLASS_READ] = "read", [CLASS_WRITE] = "write" };

	return names[class];
}

const char *cap_name(enum cap cap)
{
	static const char *const names[CAPS] = { "upload_cap", "write_cap", "download_cap" };

	return names[cap];
}

/* No top-level domain is a number, and every spelling of an IPv4 address ends in one. */
bool name_is_address(const char *name)
{
	const char *dot = strrchr(name, '.');
	const char *last = dot ? dot + 1 : name;

	if (strchr(name, ':'))
		return true;
	if (text_starts(last, "0x"))
		return !last[2 + strspn(last + 2, "0123456789abcdef")];
	return *last && !last[strspn(last, "0123456789")];
}

void gateway_settings_init(struct gateway_settings *settings)
{
	*settings = (struct gateway_settings){ .ports = { 80, 443 },
					       .port_count = 2,
					       .entry_ports = { sizeof(struct entry_port) },
					       .caps = { MIB, CAP_OFF, CAP_OFF },
					       .dns_rate = 100,
					       .dns_names = 1000,
					       .connections = 256,
					       .log_cap = 256 * MIB,
					       .idle_timeout = 2 * MINUTE };
}

void gateway_settings_free(struct gateway_settings *settings)
{
	domains_free(&settings->names);
	map_free(&settings->entries_with_ports);
	map_free(&settings->entry_ports);
	names_free(&settings->pinholes);
	names_free(&settings->upstreams);
}

bool gateway_settings_has_port(const struct gateway_settings *settings, uint16_t port)
{
	for (size_t i = 0; i < settings->port_count; i++) {
		if (settings->ports[i] == port)
			return true;
	}
	return false;
}

static char *entry_port_key(const char *entry, uint16_t port)
{
	return text_format("%s:%u", entry, port);
}

bool gateway_entry_has_port(const struct gateway_settings *settings, const char *entry,
			    uint16_t port)
{
	if (!map_find_text(&settings->entries_with_ports, entry))
		return true;

	scoped_free char *key = entry_port_key(entry, port);

	return map_find_text(&settings->entry_ports, key);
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

static int read_name(const struct setting_value *v, struct err *e)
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
		file, pinholes->count, pinholes->count == 1 ? "" : "es",
		pinholes->count == 1 ? "its" : "their", text.data);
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

static int read_list(const struct setting_value *v, struct err *e)
{
	const struct gateway_settings *s = v->target;

	if (list_file_read(v, add_listed, e) < 0)
		return -1;
	return s->pinholes.count ? refuse_addresses(&s->pinholes, v->text, e) : 0;
}

static int read_upstream(const struct setting_value *v, struct err *e)
{
	struct gateway_settings *s = v->target;
	scoped_free char *host = text_copy(v->text);
	char *colon = strrchr(host, ':');
	uint64_t port = GATEWAY_DNS_PORT;
	struct ip ip;

	if (colon && (*host == '[' ? colon[-1] == ']' : colon == strchr(host, ':'))) {
		*colon = '\0';
		if (units_number(colon + 1, 1, UINT16_MAX, &port, e) < 0)
			return -1;
	}
	if (ip_parse(host, &ip, e) < 0)
		return -1;
	if (s->upstreams.count == UPSTREAMS_MAX)
		return err_set(e, 0, "upstream takes at most %d resolvers", UPSTREAMS_MAX);
	const struct prefix single = prefix_single(&ip);

	names_format(&s->upstreams, "%s:%u", prefix_format(&single).text, (unsigned int)port);
	return 0;
}

static int read_port(const struct setting_value *v, struct err *e)
{
	struct gateway_settings *s = v->target;
	uint64_t port;

	if (units_number(v->text, 1, UINT16_MAX, &port, e) < 0)
		return -1;
	s->port_count = s->own_ports ? s->port_count : 0;
	s->own_ports = true;
	if (s->port_count == GATEWAY_PORTS_MAX)
		return err_set(e, 0, "ports takes at most %d", GATEWAY_PORTS_MAX);
	s->ports[s->port_count++] = (uint16_t)port;
	return 0;
}

static const char *const dns_scopes[] = { "listed", "all", NULL };

#define AT(member) offsetof(struct gateway_settings, member)

const struct setting gateway_keys[] = {
	{ "gateway", "upstream", read_upstream, .flags = SETTING_WORDS },
	{ "gateway", "read", read_name, .flags = SETTING_WORDS },
	{ "gateway", "write", read_name, .flags = SETTING_WORDS },
	{ "gateway", "read_file", read_list, .flags = SETTING_REPEATS },
	{ "gateway", "write_file", read_list, .flags = SETTING_REPEATS },
	{ "gateway", "ports", read_port, .flags = SETTING_WORDS },
	{ "gateway", "audit", setting_switch, AT(audit) },
	{ "gateway", "dns", setting_choice, AT(dns), .choices = dns_scopes },
	{ "gateway", "upload_cap", setting_size, AT(caps[CAP_UPLOAD]), 1, 0, OFF_IS_UNLIMITED },
	{ "gateway", "write_cap", setting_size, AT(caps[CAP_WRITE]), 1, 0, OFF_IS_UNLIMITED },
	{ "gateway", "download_cap", setting_size, AT(caps[CAP_DOWNLOAD]), 1, 0, OFF_IS_UNLIMITED },
	{ "gateway", "dns_rate", setting_number, AT(dns_rate), 1, 10000 },
	{ "gateway", "dns_names", setting_number, AT(dns_names), 1, GATEWAY_DNS_NAMES_MAX },
	/* Each takes two of the 4,096 descriptors that a process may have anywhere. */
	{ "gateway", "connections", setting_number, AT(connections), 1, 2000 },
	{ "gateway", "idle_timeout", setting_duration, AT(idle_timeout), SECOND, DAY },
	{ "gateway", "log_cap", setting_size, AT(log_cap), 4 * KIB },
	{ 0 },
};
