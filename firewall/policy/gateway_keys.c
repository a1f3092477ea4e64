#include "firewall/policy/gateway_keys.h"

#include <strings.h>

#include "core/clock.h"
#include "core/mem.h"
#include "core/ports.h"
#include "core/prefix.h"
#include "core/text.h"
#include "core/units.h"
#include "firewall/policy/gateway_lists.h"
#include "firewall/policy/list_file.h"

#define UPSTREAMS_MAX 8

static int read_upstream(const struct setting_value *v, struct err *e)
{
	struct gateway_settings *s = v->target;
	scoped_free char *host = text_copy(v->text);
	char *colon = strrchr(host, ':');
	uint64_t port = PORT_DNS;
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

static int read_switch(const struct setting_value *v, struct err *e)
{
	bool on;

	if (units_switch(v->text, &on, e) < 0)
		return -1;
	*(enum given_switch *)setting_member(v) = on ? SWITCH_ON : SWITCH_OFF;
	return 0;
}

/* "SIZE" or "SIZE/PERIOD". */
static int read_cap(const struct setting_value *v, struct err *e)
{
	struct gateway_settings *s = v->target;
	int64_t *period = &s->cap_periods[(uint64_t *)setting_member(v) - s->caps];
	scoped_free char *copy = text_copy(v->text);
	char *rest = copy;
	struct setting_value size = *v;

	size.text = text_trim(strsep(&rest, "/"));
	if (setting_size(&size, e) < 0)
		return -1;
	if (rest && (units_duration(text_trim(rest), period, e) < 0 || *period < SECOND))
		return err_set(e, 0,
			       "'%.60s' has no period of a second or more; write it like 1MiB/1h",
			       v->text);
	return 0;
}

static int read_permit(const struct setting_value *v, struct err *e)
{
	return permits_add(setting_member(v), v->text, v->line, e);
}

/* "[http://]HOST:PORT[/]", as in http_proxy. */
static int read_parent(const struct setting_value *v, struct err *e)
{
	static const char scheme[] = "http://";
	struct parent_proxy *parent = setting_member(v);
	const bool has_scheme = strncasecmp(v->text, scheme, strlen(scheme)) == 0;
	scoped_free char *host = text_lower(text_copy(v->text + (has_scheme ? strlen(scheme) : 0)));

	if (strchr(host, '@'))
		return err_set(
			e, 0,
			"a password would be copied into every bundle with the policy; have the "
			"proxy admit this host by its address");
	if (text_ends(host, "/"))
		host[strlen(host) - 1] = '\0';
	if (list_entry_cut_port(host, &parent->port, e) < 0)
		return -1;
	parent->line = v->line;
	if (parent->port && ip_parse(host, &parent->address, ERR_IGNORED) == 0)
		return 0;
	if (!parent->port || !domain_is_valid(host))
		return err_set(e, 0, "'%.80s' is not a proxy; write it like http://192.0.2.8:3128",
			       v->text);
	TEXT_PUT(parent->name, "%s", host);
	return 0;
}

static const char *const dns_scopes[] = { "listed", "all", NULL };

#define AT(member) offsetof(struct gateway_settings, member)

const struct setting gateway_keys[] = {
	{ "gateway", "upstream", read_upstream, .flags = SETTING_WORDS },
	{ "gateway", "read", gateway_lists_read_name, .flags = SETTING_WORDS },
	{ "gateway", "write", gateway_lists_read_name, .flags = SETTING_WORDS },
	{ "gateway", "read_file", gateway_lists_read_file, .flags = SETTING_REPEATS },
	{ "gateway", "write_file", gateway_lists_read_file, .flags = SETTING_REPEATS },
	{ "gateway", "ports", read_port, .flags = SETTING_WORDS },
	{ "gateway", "audit", setting_switch, AT(audit) },
	{ "gateway", "dns", setting_choice, AT(dns), .choices = dns_scopes },
	{ "gateway", "upload_cap", read_cap, AT(caps[CAP_UPLOAD]), 1, 0, OFF_IS_UNLIMITED },
	{ "gateway", "write_cap", read_cap, AT(caps[CAP_WRITE]), 1, 0, OFF_IS_UNLIMITED },
	{ "gateway", "download_cap", read_cap, AT(caps[CAP_DOWNLOAD]), 1, 0, OFF_IS_UNLIMITED },
	{ "gateway", "dns_rate", setting_number, AT(dns_rate), 1, 10000 },
	{ "gateway", "dns_names", setting_number, AT(dns_names), 1, GATEWAY_DNS_NAMES_MAX },
	/* Each takes two of the 4,096 descriptors that a process may have anywhere. */
	{ "gateway", "connections", setting_number, AT(connections), 1, 2000 },
	{ "gateway", "idle_timeout", setting_duration, AT(idle_timeout), SECOND, DAY },
	{ "gateway", "log_cap", setting_size, AT(log_cap), 4 * KIB },
	{ "gateway", "transparent", read_switch, AT(transparent) },
	{ "gateway", "dhcp", read_switch, AT(dhcp) },
	{ "gateway", "parent_proxy", read_parent, AT(parent) },
	{ "gateway", "inspect", gateway_lists_read_inspected, .flags = SETTING_WORDS },
	{ "gateway", "permit", read_permit, AT(permits), .flags = SETTING_REPEATS },
	{ "gateway", "upstream_ca_file", setting_path, AT(upstream_ca_file) },
	{ "gateway", "files", setting_path, AT(files) },
	{ "gateway", "sent_cap", setting_size, AT(sent_cap), KIB, GIB, OFF_OR_NONE_IS_ZERO },
	{ 0 },
};
