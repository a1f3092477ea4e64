#include "firewall/policy/gateway_settings.h"

#include <strings.h>

#include "core/address.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/prefix.h"
#include "core/text.h"
#include "core/units.h"

#define UPSTREAMS_MAX 8

struct reading {
	struct gateway_settings *settings;
	const struct list_source *source;
	const char *key;
};

const char *class_name(enum name_class class)
{
	return class == CLASS_READ ? "read" : class == CLASS_WRITE ? "write" : NULL;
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
	names_free(&settings->upstreams);
}

static int read_name(const struct reading *r, const char *word, struct err *e)
{
	scoped_free char *name = text_lower(text_copy(word));

	if (text_ends(name, "."))
		name[strlen(name) - 1] = '\0';
	if (!strchr(name, '/') && name_is_address(name))
		return err_set(e, 0,
			       "'%.80s' is no host name; for an address, add a pinhole to [egress]",
			       word);
	if (r->settings->names.entries.count >= GATEWAY_NAMES_MAX)
		return err_set(e, 0, "the lists take at most %d names", GATEWAY_NAMES_MAX);
	return domains_add(&r->settings->names, word,
			   text_starts(r->key, "read") ? CLASS_READ : CLASS_WRITE, e);
}

struct collecting {
	const struct reading *reading;
	json_t *entries;
};

static int collect(void *context, const char *entry, struct err *e)
{
	const struct collecting *c = context;

	json_push(c->entries, json_text(entry));
	return read_name(c->reading, entry, e);
}

static int read_list(const struct reading *r, const char *file, struct err *e)
{
	const json_t *known = json_object_get(r->source->lists, file);
	const json_t *entry;
	size_t i;

	json_array_foreach(known, i, entry) {
		if (read_name(r, json_is_string(entry) ? json_string_value(entry) : "", e) < 0)
			return -1;
	}
	if (known || r->source->replayed)
		return 0;
	scoped_free char *policy = io_absolute(NULL, r->source->policy_path);
	scoped_free char *folder = io_parent(policy);
	scoped_free char *path = io_absolute(folder, file);
	scoped_json json_t *entries = json_build("[]");

	if (ini_read_list(path, collect, &(struct collecting){ r, entries }, e) < 0)
		return -1;
	json_put(r->source->lists, file, json_incref(entries));
	return 0;
}

static int read_upstream(const struct reading *r, const char *word, struct err *e)
{
	scoped_free char *host = text_copy(word);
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
	if (r->settings->upstreams.count == UPSTREAMS_MAX)
		return err_set(e, 0, "upstream takes at most %d resolvers", UPSTREAMS_MAX);
	const struct prefix single = prefix_single(&ip);
	scoped_free char *text =
		text_format("%s:%u", prefix_format(&single).text, (unsigned int)port);

	names_add(&r->settings->upstreams, text);
	return 0;
}

static int read_port(const struct reading *r, const char *word, struct err *e)
{
	struct gateway_settings *s = r->settings;
	uint64_t port;

	if (units_number(word, 1, UINT16_MAX, &port, e) < 0)
		return -1;
	s->port_count = s->own_ports ? s->port_count : 0;
	s->own_ports = true;
	if (s->port_count == GATEWAY_PORTS_MAX)
		return err_set(e, 0, "ports takes at most %d", GATEWAY_PORTS_MAX);
	s->ports[s->port_count++] = (uint16_t)port;
	return 0;
}

static int read_audit(const struct reading *r, const char *value, struct err *e)
{
	return units_switch(value, &r->settings->audit, e);
}

static int read_dns(const struct reading *r, const char *value, struct err *e)
{
	r->settings->dns_all = strcasecmp(value, "all") == 0;
	return r->settings->dns_all || strcasecmp(value, "listed") == 0
		       ? 0
		       : err_set(e, 0, "dns is listed or all, not '%.60s'", value);
}

static int read_cap(const struct reading *r, const char *value, struct err *e)
{
	enum cap cap = CAP_UPLOAD;

	while (cap < CAP_DOWNLOAD && !text_equal(cap_name(cap), r->key))
		cap++;
	uint64_t *bytes = &r->settings->caps[cap];

	*bytes = CAP_OFF;
	if (strcasecmp(value, "off") != 0 && units_size(value, bytes, e) < 0)
		return -1;
	return *bytes ? 0 : err_set(e, 0, "a cap of 0 is ambiguous; write off for no limit");
}

static int read_dns_rate(const struct reading *r, const char *value, struct err *e)
{
	return units_number(value, 1, 10000, &r->settings->dns_rate, e);
}

static int read_dns_names(const struct reading *r, const char *value, struct err *e)
{
	return units_number(value, 1, GATEWAY_DNS_NAMES_MAX, &r->settings->dns_names, e);
}

/* Each takes two of the 4,096 descriptors that a process may have anywhere. */
static int read_connections(const struct reading *r, const char *value, struct err *e)
{
	return units_number(value, 1, 2000, &r->settings->connections, e);
}

static int read_idle_timeout(const struct reading *r, const char *value, struct err *e)
{
	if (units_duration(value, &r->settings->idle_timeout, e) < 0)
		return -1;
	return r->settings->idle_timeout >= SECOND && r->settings->idle_timeout <= DAY
		       ? 0
		       : err_set(e, 0, "idle_timeout is from 1s to 1d");
}

static int read_log_cap(const struct reading *r, const char *value, struct err *e)
{
	if (units_size(value, &r->settings->log_cap, e) < 0)
		return -1;
	return r->settings->log_cap >= 4 * KIB ? 0 : err_set(e, 0, "log_cap is at least 4KiB");
}

enum shape {
	ONCE,
	LINES, /* one value on each of any number of lines */
	WORDS, /* any number of values on each */
};

static const struct setting {
	const char *key;
	int (*read)(const struct reading *r, const char *value, struct err *e);
	enum shape shape;
} known_settings[] = {
	{ "upstream", read_upstream, WORDS },
	{ "read", read_name, WORDS },
	{ "write", read_name, WORDS },
	{ "read_file", read_list, LINES },
	{ "write_file", read_list, LINES },
	{ "ports", read_port, WORDS },
	{ "audit", read_audit, ONCE },
	{ "dns", read_dns, ONCE },
	{ "upload_cap", read_cap, ONCE },
	{ "write_cap", read_cap, ONCE },
	{ "download_cap", read_cap, ONCE },
	{ "dns_rate", read_dns_rate, ONCE },
	{ "dns_names", read_dns_names, ONCE },
	{ "connections", read_connections, ONCE },
	{ "idle_timeout", read_idle_timeout, ONCE },
	{ "log_cap", read_log_cap, ONCE },
};

static const struct setting *find(const char *key)
{
	for (size_t i = 0; i < ARRAY_LEN(known_settings); i++) {
		if (text_equal(known_settings[i].key, key))
			return &known_settings[i];
	}
	return NULL;
}

bool gateway_key_repeats(const char *key)
{
	const struct setting *setting = find(key);

	return setting && setting->shape != ONCE;
}

int gateway_settings_read(struct gateway_settings *settings, const struct ini_entry *entry,
			  const struct list_source *source, struct err *e)
{
	const struct setting *setting = find(entry->key);
	const struct reading reading = { settings, source, entry->key };
	scoped_free char *copy = text_copy(entry->value);
	char *rest = NULL;

	if (!setting)
		return err_set(e, 0,
			       "unknown key '%.60s' in [gateway]; check its spelling in "
			       "tapwitness-policy(5)",
			       entry->key);
	settings->line = settings->line ? settings->line : entry->line;
	if (setting->shape != WORDS)
		return setting->read(&reading, entry->value, e);
	for (const char *word = strtok_r(copy, " \t,", &rest); word;
	     word = strtok_r(NULL, " \t,", &rest)) {
		if (setting->read(&reading, word, e) < 0)
			return -1;
	}
	return 0;
}
