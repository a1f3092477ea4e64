#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "gateway/proxy/client.h"

#define ALERT_ACCESS_DENIED 49
#define ALERT_INTERNAL_ERROR 80

static const char *const kind_names[] = { "http", "tunnel", "tls", "smtp", "mail", "raw" };

enum cap transaction_cap(const struct client *c)
{
	return c->transaction.decision.class == CLASS_READ ? CAP_UPLOAD : CAP_WRITE;
}

struct access_decision transaction_judge(const struct client *c)
{
	const struct request *r = &c->request;

	if (r->tunnel || !r->has_head)
		return access_check_request(&c->state->policy, r->to.name, r->to.port, false);
	return access_check_http(&c->state->policy,
				 &(struct http_ask){ r->to.name, r->to.port, r->method,
						     r->path.data, r->writes,
						     r->overrides_method });
}

static void check_caps(struct client *c)
{
	const uint64_t left = gateway_left(c->state, transaction_cap(c));

	if (!left || c->request.body_size > left)
		gateway_refuse_for_cap(c->state, transaction_cap(c), &c->transaction.decision);
	else if (!gateway_left(c->state, CAP_DOWNLOAD))
		gateway_refuse_for_cap(c->state, CAP_DOWNLOAD, &c->transaction.decision);
}

/* With no name from the guest, it is the one that the address was given for, or the address. */
static void fill_in_name(struct client *c)
{
	struct authority *to = &c->request.to;

	if (*to->name || !c->named.port)
		return;
	TEXT_PUT(to->name, "%s", *c->named.name ? c->named.name : ip_format(&c->bound).text);
	to->port = c->named.port;
}

void transaction_begin(struct client *c)
{
	const struct request *r = &c->request;
	struct access_decision *decision = &c->transaction.decision;
	const bool simulated = c->state->simulation;

	fill_in_name(c);
	c->transaction =
		(struct transaction){ ++c->state->usage->last_id,
				      r->tunnel ? KIND_TUNNEL : KIND_HTTP, transaction_judge(c) };
	c->has_address = c->unlogged = false;
	if (r->fault)
		access_set(decision, simulated ? ACCESS_FAILED : ACCESS_REFUSED,
			   r->fronts ? "fronting" : "framing", "%s", r->fault);
	if (!access_passes(decision))
		return;
	if (!access_log_has_room(&c->state->log))
		access_log_refuse(decision);
	else if (!simulated)
		check_caps(c);
}

void transaction_begin_as(struct client *c, enum transaction_kind kind)
{
	request_free(&c->request);
	request_init(&c->request, NULL);
	c->request.tunnel = true;
	transaction_begin(c);
	c->transaction.kind = kind;
}

static json_t *describe(const struct client *c)
{
	const struct request *r = &c->request;
	json_t *line = json_build("{so ss ss? so si so ss?}", "id", json_count(c->transaction.id),
				  "kind", kind_names[c->transaction.kind], "method", r->method,
				  "name", access_log_text(*r->to.name ? r->to.name : NULL), "port",
				  r->to.port, "path", access_log_text(r->path.data), "address",
				  c->has_address ? ip_format(&c->address).text : NULL);

	if (c->caught)
		json_merge(line, json_build("{ss si}", "bound", ip_format(&c->bound).text,
					    "bound_port", c->bound_port));
	json_put(line, "guest_port", json_count(c->guest_port));
	if (c->transaction.continued)
		json_put(line, "continued", json_true());
	if (c->guest.tls)
		json_put(line, "inspected", json_true());
	return line;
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

static json_t *describe_end(const struct client *c, unsigned int status, uint64_t sent,
			    uint64_t received)
{
	json_t *line = describe(c);

	json_merge(line, json_build("{so so so}", "status",
				    status ? json_count(status) : json_null(), "bytes_from_guest",
				    json_count(sent), "bytes_to_guest", json_count(received)));
	return line;
}

/* Its bytes are counted in its connection's line. */
void transaction_log_mail(struct client *c)
{
	json_t *line = describe_end(c, 0, 0, 0);

	json_merge(line,
		   json_build("{so ss so so}", "id", json_count(++c->state->usage->last_id), "kind",
			      kind_names[KIND_MAIL], "from", access_log_text(c->smtp.from.data),
			      "to", access_log_text(c->smtp.to.data)));
	sent_item_keep(c->state->simulation, &c->mail, line);
	access_log_write(&c->state->log, "close", line, &c->transaction.decision, false);
}

static json_t *describe_part(const struct client *c)
{
	const struct transaction *d = &c->transaction;

	return describe_end(c, d->status, d->sent - d->sent_earlier,
			    d->received - d->received_earlier);
}

void transaction_leave_log(struct client *c)
{
	struct transaction *d = &c->transaction;

	if (!d->id || !d->opened)
		return;
	json_t *line = describe_part(c);

	json_put(line, "continues", json_true());
	access_log_write(&c->state->log, "close", line, &d->decision, true);
	d->continued = true;
	d->sent_earlier = d->sent;
	d->received_earlier = d->received;
}

void transaction_enter_log(struct client *c)
{
	if (c->transaction.id && c->transaction.opened)
		access_log_write(&c->state->log, "open", describe(c), &c->transaction.decision,
				 true);
}

void transaction_close(struct client *c)
{
	const struct transaction *d = &c->transaction;

	if (!d->id)
		return;
	if (c->mail.size)
		transaction_log_mail(c);
	json_t *line = describe_part(c);

	sent_item_keep(c->state->simulation, &c->sent, line);
	access_log_write(&c->state->log, "close", line, &d->decision, d->opened);
	c->transaction.id = 0;
}

void transaction_drop(struct client *c, const char *reason, const char *why)
{
	const bool is_tunnel =
		(c->request.tunnel || response_switches(&c->response)) && c->transaction.answered;

	if (c->transaction.id && !is_tunnel)
		access_set(&c->transaction.decision, ACCESS_FAILED, reason, "%s", why);
	transaction_close(c);
}

static unsigned int status_for(const struct client *c)
{
	const char *reason = c->transaction.decision.reason;

	if (c->transaction.decision.kind == ACCESS_REFUSED)
		return HTTP_STATUS_FORBIDDEN;
	if (text_equal(reason, "framing"))
		return HTTP_STATUS_BAD_REQUEST;
	if (!text_equal(reason, "idle"))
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

static void write_alert(struct buffer *out, const struct access_decision *decision)
{
	static const uint8_t fatal_alert[] = { 21, 3, 3, 0, 2, 2 };

	buffer_add(out, fatal_alert, sizeof(fatal_alert));
	buffer_add(out,
		   &(uint8_t){ decision->kind == ACCESS_REFUSED ? ALERT_ACCESS_DENIED
								: ALERT_INTERNAL_ERROR },
		   1);
}

void transaction_abort(struct client *c)
{
	const bool resets = c->transaction.answered || c->refusal_form == REFUSE_BY_RESET;

	if (resets) {
		tcp_conn_set_abrupt(&c->guest, true);
	} else if (c->refusal_form == REFUSE_BY_ALERT) {
		write_alert(&c->guest.out, &c->transaction.decision);
	} else {
		c->transaction.status = status_for(c);
		refusal_write(&c->guest.out, c->transaction.status, &c->transaction.decision);
	}
	client_hang_up(c);
	if (resets)
		c->phase = PHASE_DONE;
}
