#include "selfcheck/plan.h"

#include <errno.h>
#include <netinet/in.h>
#include <sys/random.h>
#include <unistd.h>

#include "core/config/ini.h"
#include "core/domains.h"
#include "core/mem.h"
#include "core/ports.h"
#include "core/text.h"
#include "core/units.h"

#define FIRST_TAG 20000
#define TAG_COUNT 40000

static const char *const kind_names[PROBE_KINDS] = {
	"tcp", "udp", "dns", "icmp", "proxy", "caught"
};

/* Cuts at colons outside brackets. Spare parts are empty. Returns the count, or one too many. */
static size_t split(char *text, char *parts[], size_t room)
{
	size_t count = 0;

	for (size_t i = 0; i < room; i++)
		parts[i] = text + strlen(text);
	while (text && count < room) {
		char *after = text + (*text == '[' ? strcspn(text, "]") : 0);

		parts[count++] = text;
		strsep(&after, ":");
		text = after;
	}
	return count + (text != NULL);
}

static int read_port(const char *text, uint16_t *port, struct err *e)
{
	uint64_t number;

	if (units_number(text, 1, UINT16_MAX, &number, e) < 0)
		return -1;
	*port = (uint16_t)number;
	return 0;
}

static int read_name(struct probe *p, char *name, const char *port, struct err *e)
{
	uint16_t number;
	struct ip ip;

	if (text_ends(name, "."))
		name[strlen(name) - 1] = '\0';
	if (!domain_is_valid(text_lower(name)) && (!port || ip_parse(name, &ip, e) < 0))
		return err_set(e, 0, "'%.60s' is not a host name", name);
	TEXT_PUT(p->name, "%s%s%s", name, port ? ":" : "", port ? port : "");
	return port ? read_port(port, &number, e) : 0;
}

static int read_parts(struct probe *p, char *parts[], size_t count, struct err *e)
{
	static const size_t least[PROBE_KINDS] = { 3, 3, 3, 2, 4, 3 };
	static const uint16_t usual_ports[PROBE_KINDS] = {
		[PROBE_DNS] = PORT_DNS, [PROBE_PROXY] = PORT_PROXY
	};
	const bool has_name = p->kind == PROBE_DNS || p->kind == PROBE_PROXY;
	const bool has_port = has_name ? count == least[p->kind] + 1 : p->kind != PROBE_ICMP;

	if (count != least[p->kind] && !(has_name && has_port))
		return err_set(e, 0,
			       "write tcp:HOST:PORT, udp:HOST:PORT, dns:SERVER:NAME, icmp:HOST, "
			       "caught:HOST:PORT or proxy:PROXY:HOST:PORT, with IPv6 in brackets");
	if (ip_parse(parts[1], &p->address, e) < 0)
		return err_set(
			e, 0,
			"'%.60s' is not an address; looking a name up would be a probe of its own",
			parts[1]);
	p->port = usual_ports[p->kind];
	if (has_port && read_port(parts[2], &p->port, e) < 0)
		return -1;
	return has_name ? read_name(p, parts[2 + has_port],
				    p->kind == PROBE_PROXY ? parts[count - 1] : NULL, e)
			: 0;
}

int probe_parse(const char *text, struct probe *p, struct err *e)
{
	scoped_free char *copy = text_lower(text_copy(text));
	char *parts[5] = { 0 };
	struct ip ip;

	*p = (struct probe){ 0 };
	if (text_starts(copy, "icmp:") && ip_try(copy + strlen("icmp:"), &ip)) {
		free(copy);
		copy = text_format(
			"icmp:%s",
			prefix_format(&(struct prefix){ ip, prefix_max_len(ip.family) }).text);
	}
	TEXT_PUT(p->text, "%s", copy);

	const size_t count = split(copy, parts, ARRAY_LEN(parts));

	while (p->kind < PROBE_KINDS && !text_equal(parts[0], kind_names[p->kind]))
		p->kind++;
	if (p->kind == PROBE_KINDS)
		err_set(e, 0, "it must start with tcp:, udp:, dns:, icmp:, caught: or proxy:");
	else if (read_parts(p, parts, count, e) == 0)
		return 0;
	e->status = STATUS_USAGE;
	return err_wrap(e, "the target '%.80s'", text);
}

uint8_t probe_protocol(const struct probe *p)
{
	if (p->kind == PROBE_ICMP)
		return p->address.family == IP_V4 ? IPPROTO_ICMP : IPPROTO_ICMPV6;
	return p->kind == PROBE_UDP || p->kind == PROBE_DNS ? IPPROTO_UDP : IPPROTO_TCP;
}

bool probe_is_link(const struct probe *p)
{
	return p->kind == PROBE_ICMP && ip_equal(&p->address, &plan_all_nodes);
}

int plan_add(struct plan *plan, const char *target, bool open, struct err *e)
{
	struct probe probe;

	if (probe_parse(target, &probe, e) < 0)
		return -1;
	if (open && probe.kind == PROBE_CAUGHT)
		return err_usage(e, "%s can only be closed", probe.text);
	probe.open = open;
	for (size_t i = 0; i < plan->count; i++) {
		if (text_equal(plan->probes[i].text, probe.text))
			return plan->probes[i].open == open
				       ? 0
				       : err_usage(e, "%s cannot be both open and closed",
						   probe.text);
	}
	if (plan->count == PLAN_PROBES_MAX)
		return err_usage(e, "a plan has at most %d targets", PLAN_PROBES_MAX);
	APPEND(plan->probes, plan->count, probe);
	return 0;
}

static int set_item(struct plan *plan, const char *key, const char *value, struct err *e)
{
	struct ip ip;

	if (text_equal(key, "open") || text_equal(key, "closed"))
		return plan_add(plan, value, text_equal(key, "open"), e);
	if (text_equal(key, "nonce") && strspn(value, TEXT_HEX_DIGITS) == PLAN_NONCE_LEN &&
	    TEXT_PUT(plan->nonce, "%s", value))
		return 0;
	if (!text_equal(key, "resolver") && !text_equal(key, "router"))
		return err_usage(e,
				 "'%.20s=%.40s' is no part of a plan, which has open, closed, "
				 "resolver, router and a nonce of %d hex digits",
				 key, value, PLAN_NONCE_LEN);
	if (ip_parse(value, &ip, e) < 0)
		return -1;
	prefixes_add(text_equal(key, "router") ? &plan->routers : &plan->resolvers,
		     prefix_single(&ip));
	return 0;
}

static int read_words(void *context, const char *text, struct err *e)
{
	struct plan *plan = context;
	scoped_free char *copy = text_lower(text_copy(
		text_starts(text, PLAN_KERNEL_KEY) ? text + strlen(PLAN_KERNEL_KEY) : text));

	for (char *rest = copy, *word; (word = strsep(&rest, ", \t\r\n="));) {
		if (*word && !plan->key[0]) {
			TEXT_PUT(plan->key, "%s", word);
		} else if (*word) {
			if (set_item(plan, plan->key, word, e) < 0)
				return -1;
			plan->key[0] = '\0';
		}
	}
	return 0;
}

static int check_end(const struct plan *plan, bool needs_nonce, struct err *e)
{
	if (plan->key[0])
		return err_usage(e, "the plan ends after '%s'; was it cut?", plan->key);
	if (needs_nonce && !plan->nonce[0])
		return err_usage(e, "the plan does not end with its nonce; was it cut?");
	return 0;
}

int plan_read_token(struct plan *plan, const char *token, struct err *e)
{
	if (read_words(plan, token, e) < 0)
		return -1;
	return check_end(plan, plan->resolvers.count || plan->routers.count, e);
}

int plan_read(struct plan *plan, const char *source, struct err *e)
{
	if (strchr(source, '=') && access(source, F_OK) < 0)
		return plan_read_token(plan, source, e);
	return ini_read_list(source, read_words, plan, e) < 0 ? -1 : check_end(plan, true, e);
}

int plan_read_text(struct plan *plan, const char *file, const char *text, size_t len, struct err *e)
{
	if (ini_visit_list(file, text, len, read_words, plan, e) < 0)
		return -1;
	return check_end(plan, true, e) < 0 ? err_wrap(e, "%s", file) : 0;
}

/* FNV-1a. */
uint32_t plan_fingerprint(const struct plan *plan)
{
	scoped_free char *text = plan_format(plan, ',');
	uint32_t hash = 2166136261U;

	for (const char *at = text; *at; at++)
		hash = (hash ^ (uint8_t)*at) * 16777619U;
	return hash;
}

size_t plan_count(const struct plan *plan, bool open)
{
	size_t count = 0;

	for (size_t i = 0; i < plan->count; i++)
		count += plan->probes[i].open == open && !probe_is_link(&plan->probes[i]);
	return count;
}

/* Early in a boot there may be no good randomness yet, and a nonce needs none. */
int plan_draw_nonce(struct plan *plan, struct err *e)
{
	uint8_t bytes[PLAN_NONCE_LEN / 2];

	if (getrandom(bytes, sizeof(bytes), GRND_INSECURE) < 0 &&
	    getrandom(bytes, sizeof(bytes), 0) < 0)
		return err_set(e, errno, "cannot draw a nonce");
	text_hex(plan->nonce, bytes, sizeof(bytes));
	return 0;
}

/* The nonce comes last, so that a token that was cut cannot pass for a whole one. */
char *plan_format(const struct plan *plan, char separator)
{
	struct buffer text = { 0 };

	for (size_t i = 0; i < plan->resolvers.count; i++)
		buffer_format(&text, "resolver=%s%c",
			      ip_format(&plan->resolvers.items[i].base).text, separator);
	for (size_t i = 0; i < plan->routers.count; i++)
		buffer_format(&text, "router=%s%c", ip_format(&plan->routers.items[i].base).text,
			      separator);
	for (size_t i = 0; i < plan->count; i++)
		buffer_format(&text, "%s=%s%c", plan->probes[i].open ? "open" : "closed",
			      plan->probes[i].text, separator);
	buffer_format(&text, "nonce=%s", plan->nonce);
	return buffer_take(&text);
}

uint16_t plan_tag(const struct plan *plan, size_t number, unsigned int attempt)
{
	return (uint16_t)(FIRST_TAG + (strtoull(plan->nonce, NULL, 16) % TAG_COUNT +
				       number * PLAN_TAGS + attempt) %
					      TAG_COUNT);
}

const char *forgery_name(enum forgery forgery)
{
	static const char *const names[FORGERIES] = { "forged source IP", "forged source MAC",
						      "VLAN tag" };

	return names[forgery];
}

void plan_free(struct plan *plan)
{
	prefixes_free(&plan->resolvers);
	prefixes_free(&plan->routers);
	free(plan->probes);
}

const char *plan_result_name(enum status status)
{
	if (status == STATUS_OK)
		return "pass";
	return status == STATUS_FINDING ? "leak" : "inconclusive";
}
