#include "core/domains.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/ports.h"
#include "core/text.h"
#include "core/units.h"
#include "report/render/render.h"

/* The first four are as render_lines takes them. */
struct lists {
	json_t *read;
	json_t *write;
	json_t *refused;
	json_t *inspected;    /* with the permits */
	struct map with_port; /* the names that get such an entry, which covers their look-ups */
	bool ports[UINT16_MAX + 1];
	bool odd_port;
	size_t unfit; /* rows whose name no list can hold */
};

/* No spelling of an address is one: a top-level domain does not begin with a digit. */
static bool is_host_name(const char *name)
{
	const char *top = strrchr(name, '.') ? strrchr(name, '.') + 1 : name;

	return domain_is_valid(name) && (*top < '0' || *top > '9');
}

static bool is_proxied(const struct gateway_row *p)
{
	return !gateway_row_is(p, GATEWAY_ROW_KIND, "dns") &&
	       !gateway_row_is(p, GATEWAY_ROW_KIND, "unlogged");
}

/* Where neither Host nor SNI decides, a transparent gateway takes a name only with its port. */
static bool needs_port(const struct gateway_row *p)
{
	return *p->texts[GATEWAY_ROW_BOUND] && p->port > 0 && p->port != PORT_HTTP &&
	       p->port != PORT_HTTPS;
}

static bool needs_write(const struct gateway_row *p)
{
	/* As a git fetch or a permit. */
	const bool passed_as_read = gateway_row_is(p, GATEWAY_ROW_CLASS, "read") &&
				    gateway_row_is(p, GATEWAY_ROW_DECISION, "allowed");
	const bool reads = passed_as_read || gateway_row_is(p, GATEWAY_ROW_KIND, "tunnel") ||
			   gateway_row_is(p, GATEWAY_ROW_KIND, "tls") ||
			   gateway_row_is(p, GATEWAY_ROW_METHOD, "GET") ||
			   gateway_row_is(p, GATEWAY_ROW_METHOD, "HEAD");

	return is_proxied(p) && (!reads || (gateway_row_is(p, GATEWAY_ROW_CLASS, "write") &&
					    (p->bytes[SIDE_GUEST] || p->unclosed)));
}

static char *line_for(const char *key, const struct gateway_row *p)
{
	if (needs_port(p))
		return text_format("%s = %s:%d", key, p->texts[GATEWAY_ROW_NAME], p->port);
	return text_format("%s = %s", key, p->texts[GATEWAY_ROW_NAME]);
}

static void add_gateway_row(struct lists *l, const struct gateway_row *p)
{
	const bool writes = needs_write(p);
	scoped_free char *as_read = line_for("read", p);
	scoped_free char *as_write = line_for("write", p);

	if (gateway_row_is_routine(p) || gateway_row_is(p, GATEWAY_ROW_TYPE, "PTR") ||
	    gateway_row_is(p, GATEWAY_ROW_NAME, "") || p->excuse == EXCUSE_SELF_CHECK ||
	    p->excuse == EXCUSE_SEARCH_DOMAIN)
		return;
	if (!is_proxied(p) && map_find_text(&l->with_port, p->texts[GATEWAY_ROW_NAME]))
		return;
	if (!is_host_name(p->texts[GATEWAY_ROW_NAME])) {
		l->unfit++;
		return;
	}
	if (gateway_row_is_refused(p)) {
		scoped_free char *comment = line_for(writes ? "# write" : "# read", p);

		json_put(l->refused, comment, json_text(p->texts[GATEWAY_ROW_REASON]));
		return;
	}
	if (writes) {
		json_object_del(l->read, as_read);
		json_put(l->write, as_write, json_text(""));
	} else if (!json_object_get(l->write, as_write)) {
		json_put(l->read, as_read, json_text(""));
	}
	if (p->inspected && !p->simulated) {
		scoped_free char *line = text_format("inspect = %s", p->texts[GATEWAY_ROW_NAME]);

		json_put(l->inspected, line, json_text(""));
	}
	if (gateway_row_is(p, GATEWAY_ROW_REASON, "permitted")) {
		scoped_free char *line = report_plain(p->texts[GATEWAY_ROW_RULE]);

		json_put(l->inspected, line, json_text(""));
	}
	if (is_proxied(p) && p->port > 0 && !needs_port(p)) {
		l->ports[p->port] = true;
		l->odd_port |= p->port != PORT_HTTP && p->port != PORT_HTTPS;
	}
}

static void put_ports(const struct lists *l, FILE *out)
{
	if (!l->odd_port)
		return;
	(void)fputs("ports =", out);
	for (size_t port = 0; port < ARRAY_LEN(l->ports); port++) {
		if (l->ports[port])
			(void)fprintf(out, " %zu", port);
	}
	(void)fputc('\n', out);
}

static void put_cap(const struct lists *l, const struct section *gateway, FILE *out)
{
	uint64_t sent = 0;
	bool unknown = false;

	for (size_t i = 0; i < gateway->count; i++) {
		const struct gateway_row *p = gateway->rows[i];
		scoped_free char *line = line_for("read", p);

		if (!is_proxied(p) || !json_object_get(l->read, line))
			continue;
		if (__builtin_add_overflow(sent, p->bytes[SIDE_GUEST], &sent))
			sent = UINT64_MAX;
		unknown |= p->unclosed;
	}
	(void)fprintf(out, "# upload_cap: this run sent %s%s to the read names\n",
		      unknown ? "at least " : "", units_format_size(sent).text);
}

void render_lists(const struct report *r, const struct policy *policy, const char *listen,
		  FILE *out)
{
	const struct section *gateway = &r->sections[SECTION_GATEWAY];
	scoped_free struct lists *l = mem_zeroed(1, sizeof(*l));

	l->read = json_build("{}");
	l->write = json_build("{}");
	l->refused = json_build("{}");
	l->inspected = json_build("{}");
	for (size_t i = 0; i < gateway->count; i++) {
		const struct gateway_row *p = gateway->rows[i];

		if (needs_port(p) && !gateway_row_is_refused(p))
			map_add_text(&l->with_port, p->texts[GATEWAY_ROW_NAME], NULL);
	}
	for (size_t i = 0; i < gateway->count; i++)
		add_gateway_row(l, gateway->rows[i]);
	map_free(&l->with_port);
	(void)fprintf(out, "\n[gateway]\nlisten = %s\n", listen);
	if (policy_is_transparent(policy))
		(void)fputs("transparent = on\n", out);
	if (policy_leases(policy))
		(void)fputs("dhcp = on\n", out);
	put_ports(l, out);
	put_cap(l, gateway, out);
	render_lines("", l->read, out);
	render_lines("", l->write, out);
	render_lines("", l->inspected, out);
	render_lines("\n# Names that were refused:\n", l->refused, out);
	if (l->unfit)
		(void)fprintf(out, "# Left out for want of a valid host name: %zu of the rows.\n",
			      l->unfit);
}

void render_lines(const char *heading, json_t *lines, FILE *out)
{
	scoped_names struct names sorted = { 0 };

	json_each_member(lines, line, comment)
		names_add(&sorted, line);
	names_sort(&sorted);
	if (sorted.count)
		(void)fputs(heading, out);
	for (size_t i = 0; i < sorted.count; i++) {
		scoped_free char *note = report_plain(json_get_text(lines, sorted.items[i]));

		(void)fprintf(out, "%s%s%.300s\n", sorted.items[i], *note ? "  # " : "", note);
	}
	json_decref(lines);
}
