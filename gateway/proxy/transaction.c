#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "gateway/proxy/client.h"

#define LINGER (5 * SECOND)

void client_enter(struct client *c, enum phase phase)
{
	const int64_t idle = c->state->policy.gateway_settings.idle_timeout;
	const bool lingers = phase == PHASE_CLOSING && c->guest.shut;

	c->phase = phase;
	c->deadline = clock_steady() + (lingers ? clock_sooner(idle, LINGER) : idle);
}

enum cap transaction_cap(const struct client *c)
{
	return c->transaction.decision.class == CLASS_READ ? CAP_UPLOAD : CAP_WRITE;
}

void transaction_begin(struct client *c)
{
	const struct request *r = &c->request;
	struct access_decision *decision = &c->transaction.decision;

	c->transaction = (struct transaction){ .id = ++c->state->usage->last_id };
	c->has_address = false;
	*decision = access_check_request(&c->state->policy, r->to.name, r->to.port, r->writes);
	if (r->fault)
		access_set(decision, RULED_REFUSED, "framing", "%s", r->fault);
	if (!access_passes(decision))
		return;
	const uint64_t left = gateway_left(c->state, transaction_cap(c));

	if (!access_log_has_room(&c->state->log))
		access_log_refuse(decision);
	else if (!left || r->body_size > left)
		gateway_refuse_for_cap(c->state, transaction_cap(c), decision);
	else if (!gateway_left(c->state, CAP_DOWNLOAD))
		gateway_refuse_for_cap(c->state, CAP_DOWNLOAD, decision);
}

static json_t *describe(const struct client *c)
{
	const struct request *r = &c->request;

	return json_build("{so ss? so si so ss?}", "id", json_count(c->transaction.id), "method",
			  r->method, "name", access_log_text(*r->to.name ? r->to.name : NULL),
			  "port", r->to.port, "path", access_log_text(r->path.data), "address",
			  c->has_address ? ip_format(&c->address).text : NULL);
}

bool transaction_open(struct client *c)
{
	c->transaction.opened = access_log_write(&c->state->log, "open", describe(c),
						 &c->transaction.decision, false);
	if (!c->transaction.opened) {
		access_log_refuse(&c->transaction.decision);
		transaction_abort(c);
		return false;
	}
	tcp_conn_set_abrupt(&c->guest, true);
	return true;
}

void transaction_close(struct client *c)
{
	const struct transaction *d = &c->transaction;

	if (!d->id)
		return;
	json_t *details = describe(c);

	json_merge(details,
		   json_build("{so so so}", "status",
			      d->status ? json_count(d->status) : json_null(), "bytes_from_guest",
			      json_count(d->sent), "bytes_to_guest", json_count(d->received)));
	access_log_write(&c->state->log, "close", details, &d->decision, d->opened);
	c->transaction.id = 0;
}

void transaction_drop(struct client *c, const char *reason, const char *why)
{
	if (c->transaction.id && !(c->request.tunnel && c->transaction.opened))
		access_set(&c->transaction.decision, RULED_FAILED, reason, "%s", why);
	transaction_close(c);
}

static unsigned int status_for(const struct client *c)
{
	if (c->transaction.decision.kind == RULED_REFUSED)
		return HTTP_STATUS_FORBIDDEN;
	if (!text_equal(c->transaction.decision.reason, "idle"))
		return HTTP_STATUS_BAD_GATEWAY;
	return c->request.whole ? HTTP_STATUS_GATEWAY_TIMEOUT : HTTP_STATUS_REQUEST_TIMEOUT;
}

/* The rule is also a header, since clients show no body when a CONNECT fails. */
void refusal_write(struct buffer *out, unsigned int status, const struct access_decision *decision)
{
	scoped_free char *rule = text_escape(decision->rule);
	scoped_free char *body = text_format("tapwitness: %s: %s\n", decision->reason, rule);

	buffer_format(out,
		      "HTTP/1.1 %u %s\r\nContent-Type: text/plain\r\nContent-Length: %zu\r\n"
		      "Tapwitness-Rule: %s: %s\r\nConnection: close\r\n\r\n%s",
		      status, http_status_str((enum http_status)status), strlen(body),
		      decision->reason, rule, body);
}

void transaction_abort(struct client *c)
{
	if (!c->transaction.answered) {
		c->transaction.status = status_for(c);
		refusal_write(&c->guest.out, c->transaction.status, &c->transaction.decision);
	}
	transaction_close(c);
	tcp_conn_close(&c->server);
	client_enter(c, c->transaction.answered ? PHASE_DONE : PHASE_CLOSING);
}
