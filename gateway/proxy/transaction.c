#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "gateway/proxy/client.h"

#define LINGER (5 * SECOND)

void client_enter(struct client *c, enum phase phase)
{
	const int64_t idle = c->gate->policy.gateway_settings.idle_timeout;
	const bool lingers = phase == PHASE_CLOSING && c->guest.shut;

	c->phase = phase;
	c->deadline = clock_steady() + (lingers ? clock_sooner(idle, LINGER) : idle);
}

enum cap deal_cap(const struct client *c)
{
	return c->deal.ruling.class == CLASS_READ ? CAP_UPLOAD : CAP_WRITE;
}

void deal_begin(struct client *c)
{
	const struct request *r = &c->request;
	struct ruling *ruling = &c->deal.ruling;

	c->deal = (struct deal){ .id = ++c->gate->tally->last_id };
	c->has_address = false;
	*ruling = ruling_on_request(&c->gate->policy, r->to.name, r->to.port, r->writes);
	if (r->fault)
		ruling_set(ruling, RULED_REFUSED, "framing", "%s", r->fault);
	if (!ruling_passes(ruling))
		return;
	const uint64_t left = gate_left(c->gate, deal_cap(c));

	if (!logbook_has_room(&c->gate->log))
		logbook_refuse(ruling);
	else if (!left || r->body_size > left)
		gate_refuse_for_cap(c->gate, deal_cap(c), ruling);
	else if (!gate_left(c->gate, CAP_DOWNLOAD))
		gate_refuse_for_cap(c->gate, CAP_DOWNLOAD, ruling);
}

static json_t *describe(const struct client *c)
{
	const struct request *r = &c->request;

	return json_build("{so ss? so si so ss?}", "id", json_count(c->deal.id), "method",
			  r->method, "name", logbook_text(*r->to.name ? r->to.name : NULL), "port",
			  r->to.port, "path", logbook_text(r->path.data), "address",
			  c->has_address ? ip_format(&c->address).text : NULL);
}

bool deal_open(struct client *c)
{
	c->deal.opened = logbook_write(&c->gate->log, "open", describe(c), &c->deal.ruling, false);
	if (!c->deal.opened) {
		logbook_refuse(&c->deal.ruling);
		deal_abort(c);
		return false;
	}
	line_set_abrupt(&c->guest, true);
	return true;
}

void deal_close(struct client *c)
{
	const struct deal *d = &c->deal;

	if (!d->id)
		return;
	json_t *details = describe(c);

	json_merge(details,
		   json_build("{so so so}", "status",
			      d->status ? json_count(d->status) : json_null(), "bytes_from_guest",
			      json_count(d->sent), "bytes_to_guest", json_count(d->received)));
	logbook_write(&c->gate->log, "close", details, &d->ruling, d->opened);
	c->deal.id = 0;
}

void deal_drop(struct client *c, const char *reason, const char *why)
{
	if (c->deal.id && !(c->request.tunnel && c->deal.opened))
		ruling_set(&c->deal.ruling, RULED_FAILED, reason, "%s", why);
	deal_close(c);
}

static unsigned int status_for(const struct client *c)
{
	if (c->deal.ruling.kind == RULED_REFUSED)
		return HTTP_STATUS_FORBIDDEN;
	if (!text_equal(c->deal.ruling.reason, "idle"))
		return HTTP_STATUS_BAD_GATEWAY;
	return c->request.whole ? HTTP_STATUS_GATEWAY_TIMEOUT : HTTP_STATUS_REQUEST_TIMEOUT;
}

/* The rule is also a header, since clients show no body when a CONNECT fails. */
void refusal_write(struct buffer *out, unsigned int status, const struct ruling *ruling)
{
	scoped_free char *rule = text_escape(ruling->rule);
	scoped_free char *body = text_format("tapwitness: %s: %s\n", ruling->reason, rule);

	buffer_format(out,
		      "HTTP/1.1 %u %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
		      "Tapwitness-Rule: %s: %s\r\nConnection: close\r\n\r\n%s",
		      status, http_status_str((enum http_status)status), strlen(body),
		      ruling->reason, rule, body);
}

void deal_abort(struct client *c)
{
	if (!c->deal.answered) {
		c->deal.status = status_for(c);
		refusal_write(&c->guest.out, c->deal.status, &c->deal.ruling);
	}
	deal_close(c);
	line_close(&c->server);
	client_enter(c, c->deal.answered ? PHASE_DONE : PHASE_CLOSING);
}
