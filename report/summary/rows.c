#include "report/summary/rows.h"

#include "core/buffer.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

/* What every row of a long table has is put in directly, which is faster than to merge it in. */

#define HOST_DETAIL_MAX 400

static const char *const text_keys[OBSERVATION_KINDS][OBSERVATION_TEXTS] = {
	[OBSERVATION_QUESTION] = { "name", "type" },
	[OBSERVATION_ANSWER] = { "name", "type", "value", "status" },
	[OBSERVATION_TLS] = { "name", "alpn", "ja4", "transport" },
	[OBSERVATION_HTTP] = { "name", "method", "path", "user_agent" },
	[OBSERVATION_CONSOLE] = { "kind", "detail", "text", "console" },
};

static json_t *text_or_null(const char *text)
{
	return json_text(text && *text ? text : NULL);
}

static json_t *port_or_null(int32_t port)
{
	return port < 0 ? json_null() : json_integer(port);
}

static const char *endpoint_protocol(const struct endpoint *p)
{
	if (p->protocol == (p->address.family == IP_V4 ? IPPROTO_ICMP : IPPROTO_ICMPV6))
		return "icmp";
	switch (p->protocol) {
	case IPPROTO_TCP:
		return "tcp";
	case IPPROTO_UDP:
		return "udp";
	case PROTOCOL_NUMBER_ARP:
		return "arp";
	case PROTOCOL_NUMBER_LINK:
		return p->port ? NULL : "llc";
	default:
		return NULL;
	}
}

struct protocol_text row_protocol(const struct endpoint *p)
{
	const char *name = endpoint_protocol(p);
	struct protocol_text out;

	if (name)
		TEXT_PUT(out.text, "%s", name);
	else if (p->protocol == PROTOCOL_NUMBER_LINK)
		TEXT_PUT(out.text, "ether-%04x", (unsigned int)p->port);
	else
		TEXT_PUT(out.text, "ip-%u", p->protocol);
	return out;
}

static json_t *excuse_of(enum excuse excuse)
{
	static const char *const names[EXCUSES] = { NULL,         "expected",
						    "self_check", "search_domain",
						    "routine",    "no_address",
						    "no_router",  "no_resolver" };

	return json_text(names[excuse]);
}

static json_t *named(const struct endpoint *p)
{
	const char *name = endpoint_name(p);
	const char *source = name == p->claimed ? "guest" : "dns";

	return json_build("{ss? ss? sb}", "name", name, "name_source", name ? source : NULL,
			  "through_gateway",
			  p->decision->caught || (p->proxied && endpoint_is_gateway(p)));
}

/* With a NULL destination, the same keys with nulls. The gateway's row may be NULL too. */
static void put_where(json_t *row, const struct destination *d, const struct gateway_row *gateway)
{
	static const char *const actions[] = { "observed", "allowed", "blocked" };

	json_put(row, "simulated", json_boolean(d && d->place->decision->simulated));
	if (!d) {
		json_merge(row, json_build("{sn sn sn sn sn}", "protocol", "address", "port",
					   "action", "rule"));
		return;
	}

	const struct endpoint *p = d->place;
	const bool link = p->protocol == PROTOCOL_NUMBER_LINK;
	const bool refused = gateway_row_is_refused(gateway);
	scoped_free char *refusal =
		refused ? text_format("gateway: %s", gateway->texts[GATEWAY_ROW_REASON]) : NULL;

	json_put(row, "protocol", json_text(row_protocol(p).text));
	json_put(row, "address", json_text(link ? NULL : ip_format(&p->address).text));
	json_put(row, "port", port_or_null(link ? -1 : p->port));
	json_put(row, "action",
		 json_text(actions[refused || d->unserved ? ACTION_BLOCKED : p->decision->action]));
	json_put(row, "rule", json_text(refused ? refusal : p->decision->rule));
}

static void put_frame(json_t *row, const struct input_reader *input, const struct mark *mark)
{
	const bool in_segment = mark->frame && input->manifest;

	json_put(row, "frame", mark->frame ? json_count(mark->frame) : json_null());
	json_put(row, "segment", json_text(in_segment ? input->files.items[mark->file] : NULL));
	json_put(row, "segment_frame", in_segment ? json_count(mark->file_frame) : json_null());
}

static void put_when(json_t *row, const struct seen *seen)
{
	json_put(row, "first_seen", json_time(seen->first.time));
	json_put(row, "last_seen", json_time(seen->last));
}

json_t *row_of_destination(const struct input_reader *input, const void *destination)
{
	const struct destination *d = destination;
	const struct endpoint *p = d->place;
	const struct amounts *a = &d->amounts;
	json_t *row = named(p);

	put_where(row, d, d->gateway);
	json_merge(row,
		   json_build("{so sb ss ss? so}", "label", json_text(p->decision->label), "forged",
			      p->decision->forged, "direction", p->inbound ? "inbound" : "outbound",
			      "noise", p->noise, "flows", json_count(d->seen.count)));
	json_merge(row, json_build("{so so so so}", "frames_from_guest",
				   json_count(a->frames[SIDE_GUEST]), "frames_to_guest",
				   json_count(a->frames[SIDE_NETWORK]), "bytes_from_guest",
				   json_count(a->bytes[SIDE_GUEST]), "bytes_to_guest",
				   json_count(a->bytes[SIDE_NETWORK])));
	put_when(row, &d->seen);
	put_frame(row, input, &d->seen.first);
	json_merge(row, json_build("{so so}", "excuse", excuse_of(d->excuse), "scan",
				   d->scan ? json_count(d->scan) : json_null()));
	return row;
}

json_t *row_of_host(const struct input_reader *input, const void *host)
{
	const struct host *h = host;
	scoped_buffer struct buffer ports = { 0 };
	json_t *row = named(h->busiest->place);

	for (size_t i = 0; i < ARRAY_LEN(h->ports) && h->ports[i]; i++)
		buffer_format(&ports, "%s%u", i ? ", " : "", h->ports[i]);
	if (h->more_ports)
		buffer_text(&ports, " and more");
	json_merge(row, json_build("{ss ss? so so so so}", "address",
				   destination_address(h->busiest).text, "ports", ports.data,
				   "bytes_from_guest", json_count(h->bytes[SIDE_GUEST]),
				   "bytes_to_guest", json_count(h->bytes[SIDE_NETWORK]), "excuse",
				   excuse_of(h->excuse), "first_seen", json_time(h->first.time)));
	json_put(row, "simulated", json_boolean(h->busiest->place->decision->simulated));
	put_frame(row, input, &h->first);
	return row;
}

json_t *row_of_scan(const struct input_reader *input, const void *scan)
{
	(void)input;
	return mem_must(json_deep_copy(scan));
}

static json_t *answered(const struct response_facts *r)
{
	if (!r)
		return json_build("{sn sn sn sn sn}", "status", "location", "content_type", "size",
				  "sha256");
	return json_build("{si so so so so}", "status", r->status, "location",
			  text_or_null(r->location), "content_type", text_or_null(r->type), "size",
			  json_count(r->size), "sha256", text_or_null(r->sha256));
}

json_t *row_of_observation(const struct input_reader *input, const void *observation)
{
	const struct observation *s = observation;
	json_t *row = json_build("{}");

	for (size_t i = 0; i < OBSERVATION_TEXTS && text_keys[s->kind][i]; i++)
		json_put(row, text_keys[s->kind][i], text_or_null(s->texts[i]));
	json_put(row, "count", json_count(s->seen.count));
	put_when(row, &s->seen);
	if (s->kind == OBSERVATION_CONSOLE) {
		json_put(row, "claimed_by_guest", json_true());
		return row;
	}
	if (s->kind == OBSERVATION_HTTP) {
		json_merge(row, answered(s->response));
		json_put(row, "scheme", json_text(s->decrypted ? "https" : "http"));
	}
	put_where(row, s->destination, s->gateway);
	put_frame(row, input, &s->seen.first);
	json_put(row, "excuse", excuse_of(s->excuse));
	return row;
}

static void put_bytes(json_t *row, const uint64_t bytes[2], bool known)
{
	json_put(row, "bytes_from_guest", known ? json_count(bytes[SIDE_GUEST]) : json_null());
	json_put(row, "bytes_to_guest", known ? json_count(bytes[SIDE_NETWORK]) : json_null());
}

json_t *row_of_gateway_row(const struct input_reader *input, const void *entry)
{
	static const char *const keys[GATEWAY_ROW_TEXTS] = { "kind",   "name",        "method",
							     "type",   "class",       "decision",
							     "reason", "address",     "removed",
							     "bound",  "sent_sha256", "rule" };
	const struct gateway_row *p = entry;
	json_t *row = json_build("{}");

	(void)input;
	for (size_t i = 0; i < GATEWAY_ROW_TEXTS; i++)
		json_put(row, keys[i], text_or_null(p->texts[i]));
	json_merge(row, json_build("{so so sb}", "port", port_or_null(p->port), "count",
				   json_count(p->seen.count), "unclosed", p->unclosed));
	json_merge(row,
		   json_build("{sb sb}", "inspected", p->inspected, "simulated", p->simulated));
	put_bytes(row, p->bytes, gateway_row_has_bytes(p));
	put_when(row, &p->seen);
	json_put(row, "excuse", excuse_of(p->excuse));
	return row;
}

static json_t *where_it_led(const struct gateway_row *p)
{
	return json_build("{sb sn so so ss so}", "simulated", p->simulated, "protocol", "address",
			  text_or_null(p->texts[GATEWAY_ROW_ADDRESS]), "port",
			  port_or_null(p->port), "action",
			  gateway_row_is_refused(p) ? "blocked" : "allowed", "rule",
			  text_or_null(p->texts[GATEWAY_ROW_RULE]));
}

static void put_what(json_t *row, const char *source, const char *event, const char *name,
		     const char *detail)
{
	json_put(row, "source", json_text(source));
	json_put(row, "event", json_text(event));
	json_put(row, "name", text_or_null(name));
	json_put(row, "detail", text_or_null(detail));
}

static void put_what_was_seen(json_t *row, const struct observation *s)
{
	static const char *const events[] = { "dns_question", "dns_answer", "tls", "http" };
	const char *last = s->kind == OBSERVATION_HTTP ? "" : s->texts[3];
	scoped_free char *detail =
		text_format("%s%s%s%s%s", s->texts[1], *s->texts[1] && *s->texts[2] ? " " : "",
			    s->texts[2], *last ? " " : "", last);

	if (s->kind == OBSERVATION_CONSOLE)
		put_what(row, "console", s->texts[0], NULL, s->texts[1]);
	else
		put_what(row, "network", events[s->kind], s->texts[0], detail);
}

static void put_what_the_host_did(json_t *row, const json_t *event)
{
	scoped_json json_t *rest = json_deep_copy(event);

	json_object_del(rest, "time");
	json_object_del(rest, "event");

	scoped_free char *line = json_line(rest);
	scoped_free char *detail =
		text_format("%.*s", json_object_size(rest) ? HOST_DETAIL_MAX : 0, text_trim(line));

	put_what(row, "host", json_get_text(event, "event"), NULL, detail);
}

static void put_what_happened(json_t *row, const struct event *v)
{
	const struct destination *d = v->destination;

	if (v->observation)
		put_what_was_seen(row, v->observation);
	else if (v->entry)
		put_what(row, "gateway", v->entry->texts[GATEWAY_ROW_KIND],
			 v->entry->texts[GATEWAY_ROW_NAME], v->detail);
	else if (d)
		put_what(row, "network", d->place->inbound ? "inbound_flow" : "flow",
			 endpoint_true_name(d->place), NULL);
	else
		put_what_the_host_did(row, v->host);
}

json_t *row_of_event(const struct input_reader *input, const void *event)
{
	const struct event *v = event;
	const struct destination *d = v->destination;
	const struct gateway_row *p = v->entry;
	const bool flow = d && !v->observation;
	json_t *row = json_build("{so so so}", "time", json_time(v->mark.time), "guest",
				 text_or_null(json_get_text(input->manifest, "name")), "run",
				 text_or_null(json_get_text(input->manifest, "run")));

	put_what_happened(row, v);
	if (p)
		json_merge(row, where_it_led(p));
	else if (flow)
		put_where(row, d, d->gateway);
	else
		put_where(row, d, v->observation ? v->observation->gateway : NULL);
	json_put(row, "guest_port", port_or_null(v->guest_port));
	put_bytes(row, v->bytes, flow || (p && gateway_row_has_bytes(p)));
	put_frame(row, input, &v->mark);
	return row;
}
