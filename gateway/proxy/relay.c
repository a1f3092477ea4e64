/*
 * The relay moves one client's bytes, a step at a time, by its phase:
 *
 *   HEAD -> dial.c's phases -> EXCHANGE -> HEAD again, CLOSING, or for a WebSocket TUNNEL
 *                           -> HELLO (port 443) -> TUNNEL -> CLOSING
 *
 * A step never waits: it moves what it can, and says whether that was anything. One side is read
 * only when what it last sent has gone on, so a client holds about a chunk each way, and a slow
 * side slows the other. Bytes count against the caps as they pass. Any refusal ends the connection.
 */
#include "core/ports.h"
#include "core/text.h"
#include "gateway/proxy/client.h"
#include "gateway/proxy/first_bytes.h"

#define TUNNEL_IS_OPEN "HTTP/1.1 200 Connection established\r\n\r\n"

static char chunk[CLIENT_CHUNK_SIZE];

static bool read_request(struct client *c)
{
	const struct cursor bytes = client_peek(c);

	c->unread_at +=
		request_parse(&c->request, (const char *)bytes.at, bytes.left, &c->server.out);
	return bytes.left > 0;
}

static bool give_up(struct client *c, const char *reason, const char *why)
{
	TRANSACTION_ABORT(c, ACCESS_FAILED, reason, "%s", why);
	return true;
}

static bool refuse_for_cap(struct client *c, enum cap cap)
{
	gateway_refuse_for_cap(c->state, cap, &c->transaction.decision);
	transaction_abort(c);
	return true;
}

static void accept_tunnel(struct client *c)
{
	/* One that was caught has asked for nothing, and waits for no answer. */
	if (c->request.method) {
		buffer_text(&c->guest.out, TUNNEL_IS_OPEN);
		c->transaction.status = HTTP_STATUS_OK;
	}
	c->transaction.answered = true;
}

/* A tunnel to port 80 would be a way round the rules for plain HTTP, so its requests are judged. */
static void pin(struct client *c)
{
	accept_tunnel(c);
	c->pinned = c->request.to;
	client_await_request(c);
}

static bool is_intercepted(const struct client *c)
{
	const struct authority *to = &c->request.to;

	if (!c->request.tunnel || c->guest.tls)
		return false;
	return c->state->simulation ||
	       (to->port != PORT_HTTP &&
		gateway_inspects(&c->state->policy.gateway_settings, to->name));
}

/* What comes inside has the lines in the log. */
static void intercept(struct client *c)
{
	accept_tunnel(c);
	c->transaction.id = 0;
	c->named = c->request.to;
	c->must_keep_name = true;
	tcp_conn_close(&c->server);
	intercept_begin(c);
}

/* Frames could carry anything, so a read name gets none. */
static bool may_upgrade(const struct client *c)
{
	return c->request.wants_websocket && !c->request.writes &&
	       c->transaction.decision.class != CLASS_READ;
}

static void forward(struct client *c)
{
	const struct request *r = &c->request;
	const struct forwarding how = { c->state->policy.gateway_settings.parent.port && !r->to.tls,
					c->transaction.decision.normalises, may_upgrade(c) };

	if (!r->tunnel)
		request_write_head(r, how, &c->server.out);
	if (tcp_conn_unsent(&c->server) > gateway_left(c->state, transaction_cap(c)))
		refuse_for_cap(c, transaction_cap(c));
	else
		dial_start(c);
}

static bool step_head(struct client *c)
{
	const struct request *r = &c->request;

	/* A server that speaks or hangs up between requests is of no further use. */
	if (tcp_conn_read(&c->server, chunk, 1) || c->server.ended)
		tcp_conn_close(&c->server);
	const bool read = !tcp_conn_unsent(&c->guest) && read_request(c);

	if (!r->has_head && !r->fault) {
		if (!c->guest.ended || c->unread_at < c->unread.len)
			return read;
		if (!r->begun) {
			client_hang_up(c);
			return true;
		}
		c->request.fault = "the request ended early";
	}
	if (r->tunnel && c->guest.tls && !r->fault)
		c->request.fault = "CONNECT takes HOST:PORT, outside any tunnel";
	transaction_begin(c);
	if (!access_passes(&c->transaction.decision))
		transaction_abort(c);
	else if (is_intercepted(c))
		intercept(c);
	else if (c->state->simulation)
		simulated_begin(c);
	else
		forward(c);
	return true;
}

static bool step_dial(struct client *c)
{
	const struct request *r = &c->request;
	const enum phase before = c->phase;

	/* Only reading shows a reset. */
	client_peek(c);
	if (c->guest.broken || !dial_advance(c))
		return c->phase != before;
	if (r->tunnel && r->to.port == PORT_HTTP) {
		pin(c);
	} else if (r->tunnel) {
		accept_tunnel(c);
		client_enter(c, r->method && r->to.port == PORT_HTTPS ? PHASE_HELLO : PHASE_TUNNEL);
	} else {
		response_init(&c->response, text_equal(r->method, "HEAD"));
		c->response.may_switch = may_upgrade(c);
		client_enter(c, PHASE_EXCHANGE);
	}
	return true;
}

/* Every byte to a server goes through here, and every byte from one through receive. */
static bool send_on(struct client *c)
{
	const enum cap cap = transaction_cap(c);
	const uint64_t left = gateway_left(c->state, cap);

	if (!left && tcp_conn_unsent(&c->server))
		return refuse_for_cap(c, cap);
	if (c->state->log.broken) {
		access_log_refuse(&c->transaction.decision);
		transaction_abort(c);
		return true;
	}
	const size_t sent = tcp_conn_flush(&c->server, left);

	gateway_spend(c->state, cap, sent);
	c->transaction.sent += sent;
	return sent > 0;
}

/* Into chunk. Past the cap it aborts the transaction, and gives what was within it to nobody. */
static size_t receive(struct client *c)
{
	const uint64_t left = gateway_left(c->state, CAP_DOWNLOAD);

	if (tcp_conn_unsent(&c->guest))
		return 0;
	const size_t len = tcp_conn_read(&c->server, chunk,
					 left && left < sizeof(chunk) ? left : sizeof(chunk));

	if (len > left) {
		refuse_for_cap(c, CAP_DOWNLOAD);
		return 0;
	}
	gateway_spend(c->state, CAP_DOWNLOAD, len);
	return len;
}

static void pass_to_guest(struct client *c, size_t len)
{
	buffer_add(&c->guest.out, chunk, len);
	c->transaction.received += len;
	c->transaction.answered |= len > 0;
}

static bool step_request(struct client *c)
{
	const struct request *r = &c->request;
	const bool read = !r->whole && !tcp_conn_unsent(&c->server) && read_request(c);

	if (r->fault) {
		TRANSACTION_ABORT(c, ACCESS_REFUSED, "framing", "%s", r->fault);
		return true;
	}
	if (r->whole)
		client_peek(c);
	else if (c->guest.ended)
		return give_up(c, "guest", "the guest hung up before the end of its request");
	return send_on(c) || read;
}

/* TLS that ends unannounced may have been cut. A guest that speaks it too is left to judge that. */
static bool server_was_cut(struct client *c)
{
	c->guest.no_close_notify |= c->server.no_close_notify;
	return c->server.broken || (c->server.no_close_notify && !c->guest.tls);
}

static bool step_response(struct client *c)
{
	struct response *r = &c->response;
	const size_t len = receive(c);

	if (c->phase != PHASE_EXCHANGE || (!len && !c->server.ended))
		return c->phase != PHASE_EXCHANGE;
	const bool reset = !len && server_was_cut(c);
	const size_t taken = reset ? 0 : response_read(r, chunk, len);
	const bool switched = r->whole && response_switches(r);

	pass_to_guest(c, switched ? len : taken);
	c->transaction.status = r->status;
	if (r->malformed || reset) {
		/* A kept connection may close at any moment; told nothing, a client tries again. */
		c->transaction.answered |= c->reused && !len;
		return give_up(c, "upstream",
			       len ? "the response is not HTTP" : "the server hung up");
	}
	if (!r->whole)
		return true;
	if (switched)
		client_enter(c, PHASE_TUNNEL);
	else if (!r->keep_alive || !c->request.keep_alive || !c->request.whole ||
		 tcp_conn_unsent(&c->server) || taken != len)
		client_hang_up(c);
	else
		client_await_request(c);
	return true;
}

/* Such a tunnel is for SSH and its like. To wait before the first byte is no way round inspection.
 */
static bool evades_inspection(const struct client *c, struct cursor bytes)
{
	if (!c->request.tunnel || c->transaction.sent || !bytes.left ||
	    !gateway_inspects(&c->state->policy.gateway_settings, c->request.to.name))
		return false;
	return first_bytes_are(bytes) == SPEAKS_HTTP || cursor_peek(bytes, 0, 1) == TLS_HANDSHAKE;
}

static bool step_tunnel(struct client *c)
{
	if (!tcp_conn_unsent(&c->server)) {
		const struct cursor bytes = client_peek(c);

		if (evades_inspection(c, bytes)) {
			TRANSACTION_ABORT(c, ACCESS_REFUSED, "protocol",
					  "HTTP or TLS to an inspected name must begin at once");
			return true;
		}
		buffer_add(&c->server.out, bytes.at, bytes.left);
		c->unread_at += bytes.left;
	}
	const bool sent = send_on(c);
	const size_t len = c->phase == PHASE_TUNNEL ? receive(c) : 0;

	if (c->phase != PHASE_TUNNEL)
		return true;
	pass_to_guest(c, len);
	if (c->server.ended && c->server.broken && !c->guest.shut && !c->guest.ended)
		return give_up(c, "upstream", "the server reset the connection");
	if (c->guest.ended && c->unread_at == c->unread.len && !tcp_conn_unsent(&c->server))
		tcp_conn_shut(&c->server);
	if (c->server.ended && !tcp_conn_unsent(&c->guest))
		tcp_conn_shut(&c->guest);
	if (!c->server.ended || !(c->server.shut || c->server.broken))
		return sent || len;
	client_hang_up(c);
	return true;
}

/* Closing with unread bytes would reset the connection, and take the last words with it. */
static bool step_closing(struct client *c)
{
	if (!tcp_conn_unsent(&c->guest) && !c->guest.shut) {
		tcp_conn_shut(&c->guest);
		if (c->guest.shut)
			client_enter(c, PHASE_CLOSING);
	}
	const bool read = tcp_conn_read(&c->guest, chunk, sizeof(chunk)) > 0;

	if (c->guest.shut && c->guest.ended)
		c->phase = PHASE_DONE;
	return read;
}

bool relay_step(struct client *c)
{
	bool moved;

	switch (c->phase) {
	case PHASE_HEAD:
		return step_head(c);
	case PHASE_EXCHANGE:
		moved = step_request(c);
		return (c->phase == PHASE_EXCHANGE && step_response(c)) || moved;
	case PHASE_TUNNEL:
		return step_tunnel(c);
	case PHASE_CLOSING:
		return step_closing(c);
	default:
		return step_dial(c);
	}
}
