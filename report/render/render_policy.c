#include <inttypes.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/ports.h"
#include "core/prefix.h"
#include "core/text.h"
#include "report/collect/gateway_log.h"
#include "report/render/render.h"
#include "report/summary/rows.h"

/* Each is an object from a line to its comment, which drops repeats. */
struct draft {
	json_t *settings;
	json_t *egress;
	json_t *inbound;
	json_t *blocked;
	json_t *reached;    /* addresses */
	const char *listen; /* the gateway's address, or NULL if the run had none */
	bool ipv6;
};

static bool got_through(const struct endpoint *p)
{
	return !p->decision->forged &&
	       (p->decision->action != ACTION_BLOCKED || p->decision->network_cut);
}

static void add_line(json_t *lines, const char *key, const char *value, const char *comment)
{
	scoped_free char *line = text_format("%s = %s", key, value);

	if (!*json_get_text(lines, line))
		json_put(lines, line, json_text(comment ? comment : ""));
}

static char *rule_for(const struct endpoint *p)
{
	const struct prefix single = prefix_single(&p->address);
	const struct protocol_text protocol = row_protocol(p);

	if (p->protocol >= PROTOCOL_NUMBER_ARP || p->port < 0)
		return text_format(
			"%s %s", text_starts(protocol.text, "ip-") ? "any" : protocol.text,
			p->protocol == PROTOCOL_NUMBER_LINK ? "frames"
							    : prefix_format(&single).text);
	return text_format("%s %s:%d", protocol.text, prefix_format(&single).text, p->port);
}

static bool is_gateway(const struct draft *draft, const struct endpoint *p)
{
	return draft->listen && !p->inbound &&
	       text_equal(ip_format(&p->address).text, draft->listen) &&
	       (p->port == PORT_DNS || (p->protocol == IPPROTO_TCP && p->port == PORT_PROXY));
}

static void add_destination(struct draft *draft, const struct destination *d)
{
	const struct endpoint *p = d->place;
	const bool ported = p->protocol == IPPROTO_TCP || p->protocol == IPPROTO_UDP;
	const char *name = endpoint_name(p);
	scoped_free char *rule = rule_for(p);

	if (d->excuse == EXCUSE_ROUTINE || d->excuse == EXCUSE_SELF_CHECK)
		return;
	if (!got_through(p)) {
		scoped_free char *why = text_format("%s%s%s", name ? name : "", name ? ", " : "",
						    p->decision->rule);

		add_line(draft->blocked, "# allow", rule, why);
		return;
	}
	/* An ICMP error or stray fragment needs no rule, and one with no port would be wide. */
	if (p->protocol >= PROTOCOL_NUMBER_ARP ||
	    (ported ? p->port <= 0 : !d->amounts.frames[SIDE_GUEST]))
		return;
	draft->ipv6 |= p->address.family == IP_V6;
	json_put(draft->reached, ip_format(&p->address).text, json_true());
	if (p->decision->caught || (ported && is_gateway(draft, p)))
		return;
	if (ported && p->port == PORT_DNS && !p->inbound)
		add_line(draft->settings, "resolver", ip_format(&p->address).text, NULL);
	else
		add_line(p->inbound ? draft->inbound : draft->egress, "allow", rule,
			 text_starts(rule, "any") ? "no rule can name this protocol alone" : name);
}

static void add_each(struct draft *draft, const char *key, const struct prefixes *addresses)
{
	for (size_t i = 0; i < addresses->count; i++) {
		if (draft->ipv6 || addresses->items[i].base.family == IP_V4)
			add_line(draft->settings, key, ip_format(&addresses->items[i].base).text,
				 NULL);
	}
}

/* With no policy to copy them from, a router is a neighbour that answered but was not a peer. */
static void add_link_settings(struct draft *draft, const struct section *routine,
			      const struct policy *policy)
{
	const bool has_flows = json_object_size(draft->reached);

	if (has_flows)
		add_each(draft, "router", &policy->routers);
	for (size_t i = 0; i < routine->count; i++) {
		const struct destination *d = routine->rows[i];
		const struct endpoint *p = d->place;
		const struct address_text address = ip_format(&p->address);
		const bool observed =
			p->decision->action == ACTION_OBSERVED && d->amounts.frames[SIDE_NETWORK];
		const bool neighbour = text_equal(p->noise, "ARP") ||
				       (draft->ipv6 && text_equal(p->noise, "neighbour discovery"));

		if (text_equal(p->noise, "DHCP") && p->decision->action == ACTION_ALLOWED)
			add_each(draft, "dhcp", &policy->dhcp_servers);
		else if (observed && text_equal(p->noise, "DHCP"))
			add_line(draft->settings, "dhcp", address.text, NULL);
		else if (observed && neighbour && has_flows && d->amounts.frames[SIDE_GUEST])
			add_line(draft->settings, "router", address.text,
				 "a neighbour that it asked for");
	}
}

void render_policy(const struct report *r, const struct policy *policy, FILE *out)
{
	const struct section *destinations = &r->sections[SECTION_DESTINATIONS];
	scoped_free char *title = render_title(r);
	scoped_json json_t *reached = json_build("{}");
	const struct address_text listen =
		ip_format(policy->egress.count ? &policy->gateway : &gateway_default_address);
	struct draft draft = {
		json_build("{}"), json_build("{}"),
		json_build("{}"), json_build("{}"),
		reached,          gateway_log_exists(r->input) ? listen.text : NULL
	};

	for (size_t i = 0; i < destinations->count; i++)
		add_destination(&draft, destinations->rows[i]);
	add_link_settings(&draft, &r->sections[SECTION_ROUTINE], policy);
	(void)fprintf(out, "# What %s was allowed to do. Read it first: the guest chose these.\n",
		      title);
	json_each_item(json_object_get(r->head, "reasons"), i, line) {
		scoped_free char *text = report_plain(json_get_text(line, "text"));

		(void)fprintf(out, "# Note: %s.\n", text);
	}
	if (*json_get_text(r->input->manifest, "filter"))
		(void)fputs("# Note: only frames that matched a filter were recorded.\n", out);
	(void)fprintf(out, "\n[egress]\nmode = %s\n%s", draft.listen ? "controlled" : "isolated",
		      draft.ipv6 ? "ipv6 = on\n" : "");
	if (policy->rate)
		(void)fprintf(out, "rate_limit = %" PRIu64 "%s\n", policy->rate,
			      policy->rate_in_packets ? "pps" : "B/s");
	if (policy->upload_quota)
		(void)fprintf(out, "upload_quota = %" PRIu64 "\n", policy->upload_quota);
	render_lines("", draft.settings, out);
	render_lines("", draft.egress, out);
	render_lines("\n# Attempts that were blocked:\n", draft.blocked, out);
	render_lines("\n[inbound]\n", draft.inbound, out);
	if (draft.listen)
		render_lists(r, policy, draft.listen, out);
}
