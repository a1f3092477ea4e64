/*
 * The relay moves one client's bytes, a step at a time, by its phase:
 *
 *   HEAD -> RESOLVING -> CONNECTING -> EXCHANGE -> HEAD again, or CLOSING
 *                                   -> HELLO (port 443) -> TUNNEL -> CLOSING
 *
 * A step never waits: it moves what it can, and says whether that was anything. One side is read
 * only when what it last sent has gone on, so a client holds about a chunk each way, and a slow
 * side slows the other. Bytes count against the caps as they pass. Any refusal ends the connection.
 */
#include "core/text.h"
#include "gateway/proxy/client.h"

#define CHUNK_SIZE ((size_t)64 * 1024)
#define HTTP_PORT 80
#define TLS_PORT 443
#define TUNNEL_IS_OPEN "HTTP/1.1 200 Connection established\r\n\r\n"

static char chunk[CHUNK_SIZE];

/* What the guest has sent and nobody has taken yet. */
static struct cursor peek(struct client *c)
{
	if (c->unread_at == c->unread.len) {
		buffer_clear(&c->unread);
		c->unread_at = 0;
		buffer_add(&c->unread, chunk, tcp_conn_read(&c->guest, chunk, sizeof(chunk)));
	}
	return cursor_of(c->unread.data + c->unread_at, c->unread.len - c->unread_at);
}

static bool read_request(struct client *c)
{
	const struct cursor bytes = peek(c);

	c->unread_at +=
		request_parse(&c->request, (const char *)bytes.at, bytes.left, &c->server.out);
	return bytes.left > 0;
}

static bool give_up(struct client *c, const char *reason, const char *why)
{
	access_set(&c->transaction.decision, RULED_FAILED, reason, "%s", why);
	transaction_abort(c);
	return true;
}

static bool refuse_for_cap(struct client *c, enum cap cap)
{
	gateway_refuse_for_cap(c->state, cap, &c->transaction.decision);
	transaction_abort(c);
	return true;
}

static void await_request(struct client *c)
{
	transaction_close(c);
	tcp_conn_set_abrupt(&c->guest, false);
	request_free(&c->request);
	request_init(&c->request, c->pinned.port ? &c->pinned : NULL);
	client_enter(c, PHASE_HEAD);
}

static bool hang_up(struct client *c)
{
	transaction_close(c);
	tcp_conn_close(&c->server);
	client_enter(c, PHASE_CLOSING);
	return true;
}

static void accept_tunnel(struct client *c)
{
	buffer_text(&c->guest.out, TUNNEL_IS_OPEN);
	c->transaction.answered = true;
	c->transaction.status = HTTP_STATUS_OK;
}

/* A tunnel to port 80 would be a way round the rules for plain HTTP, so its requests are judged. */
static void pin(struct client *c)
{
	accept_tunnel(c);
	c->pinned = c->request.to;
	await_request(c);
}

static bool step_head(struct client *c)
{
	const struct request *r = &c->request;

	/* A server that speaks or hangs up between requests is of no further use. */
	if (tcp_conn_read(&c->server, chunk, 1) || c->server.ended)
		tcp_conn_close(&c->server);
	const bool read = !tcp_conn_unsent(&c->guest) && read_request(c);

	if (!r->has_head && !r->fault) {
		if (!c->guest.ended)
			return read;
		if (!r->begun)
			return hang_up(c);
		c->request.fault = "the request ended early";
	}
	transaction_begin(c);
	if (!access_passes(&c->transaction.decision))
		transaction_abort(c);
	else if (tcp_conn_unsent(&c->server) > gateway_left(c->state, transaction_cap(c)))
		refuse_for_cap(c, transaction_cap(c));
	else
		dial_start(c);
	return true;
}

static bool step_dial(struct client *c)
{
	const enum phase before = c->phase;

	/* Only reading shows a reset. */
	peek(c);
	if (c->guest.broken || !dial_advance(c))
		return c->phase != before;
	if (c->request.tunnel && c->request.to.port == HTTP_PORT) {
		pin(c);
	} else if (c->request.tunnel) {
		accept_tunnel(c);
		client_enter(c, c->request.to.port == TLS_PORT ? PHASE_HELLO : PHASE_TUNNEL);
	} else {
		response_init(&c->response, text_equal(c->request.method, "HEAD"));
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

	c->state->usage->used[cap] += sent;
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
	c->state->usage->used[CAP_DOWNLOAD] += len;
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
		access_set(&c->transaction.decision, RULED_REFUSED, "framing", "%s", r->fault);
		transaction_abort(c);
		return true;
	}
	if (r->whole)
		peek(c);
	else if (c->guest.ended)
		return give_up(c, "guest", "the guest hung up before the end of its request");
	return send_on(c) || read;
}

static bool step_response(struct client *c)
{
	struct response *r = &c->response;
	const size_t len = receive(c);

	if (c->phase != PHASE_EXCHANGE || (!len && !c->server.ended))
		return c->phase != PHASE_EXCHANGE;
	const bool reset = !len && c->server.broken;
	const size_t taken = reset ? 0 : response_read(r, chunk, len);

	pass_to_guest(c, len ? taken : 0);
	c->transaction.status = r->status;
	if (r->malformed || reset) {
		/* A kept connection may close at any moment; told nothing, a client tries again. */
		c->transaction.answered |= c->reused && !len;
		return give_up(c, "upstream",
			       len ? "the response is not HTTP" : "the server hung up");
	}
	if (!r->whole)
		return true;
	if (!r->keep_alive || !c->request.keep_alive || !c->request.whole ||
	    tcp_conn_unsent(&c->server) || taken != len)
		return hang_up(c);
	await_request(c);
	return true;
}

static bool names_the_host(const struct client *c)
{
	struct hello hello = { 0 };
	struct authority claimed = { 0 };

	if (!hello_parse(&c->hello.handshake, false, &hello) || hello.server_names != 1 ||
	    !hello.server_name.left || hello.server_name.left >= sizeof(claimed.name) ||
	    memchr(hello.server_name.at, 0, hello.server_name.left))
		return false;
	memcpy(claimed.name, hello.server_name.at, hello.server_name.left);
	name_fold(claimed.name);
	return text_equal(claimed.name, c->request.to.name);
}

static bool step_hello(struct client *c)
{
	struct cursor bytes = peek(c);
	const struct cursor before = bytes;

	if (!bytes.left && !c->guest.ended)
		return false;
	if (!bytes.left && !tcp_conn_unsent(&c->server))
		return hang_up(c);
	const enum hello_state state = hello_read_records(&c->hello, &bytes);

	buffer_add(&c->server.out, before.at, before.left - bytes.left);
	c->unread_at += before.left - bytes.left;
	if (state == HELLO_WHOLE && names_the_host(c)) {
		client_enter(c, PHASE_TUNNEL);
	} else if (state != HELLO_MORE || !before.left || c->server.out.len > 2 * TLS_HELLO_MAX) {
		access_set(&c->transaction.decision, RULED_REFUSED, "sni",
			   "a tunnel to port 443 starts with a ClientHello for the name asked for");
		transaction_abort(c);
	}
	return true;
}

static bool step_tunnel(struct client *c)
{
	if (!tcp_conn_unsent(&c->server)) {
		const struct cursor bytes = peek(c);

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
	if (c->guest.ended && !tcp_conn_unsent(&c->server))
		tcp_conn_shut(&c->server);
	if (c->server.ended && !tcp_conn_unsent(&c->guest))
		tcp_conn_shut(&c->guest);
	if (c->server.ended && (c->server.shut || c->server.broken))
		return hang_up(c);
	return sent || len;
}

/* Closing with unread bytes would reset the connection, and take the last words with it. */
static bool step_closing(struct client *c)
{
	if (!tcp_conn_unsent(&c->guest) && !c->guest.shut) {
		tcp_conn_shut(&c->guest);
		client_enter(c, PHASE_CLOSING);
	}
	const bool read = tcp_conn_read(&c->guest, chunk, sizeof(chunk)) > 0;

	if (c->guest.shut && c->guest.ended)
		c->phase = PHASE_DONE;
	return read;
}

static bool step_phase(struct client *c)
{
	bool moved;

	switch (c->phase) {
	case PHASE_HEAD:
		return step_head(c);
	case PHASE_RESOLVING:
	case PHASE_CONNECTING:
		return step_dial(c);
	case PHASE_EXCHANGE:
		moved = step_request(c);
		return (c->phase == PHASE_EXCHANGE && step_response(c)) || moved;
	case PHASE_HELLO:
		return step_hello(c);
	case PHASE_TUNNEL:
		return step_tunnel(c);
	case PHASE_CLOSING:
		return step_closing(c);
	default:
		return false;
	}
}

bool relay_step(struct client *c)
{
	const bool stepped = step_phase(c);
	const bool flushed = tcp_conn_flush(&c->guest, UINT64_MAX) > 0;

	if (c->guest.broken)
		c->phase = PHASE_DONE;
	/* A head or a hello that comes in drips gets no more time for it. */
	if (flushed || (stepped && (c->phase == PHASE_EXCHANGE || c->phase == PHASE_TUNNEL)))
		client_enter(c, c->phase);
	return (stepped || flushed) && c->phase != PHASE_DONE;
}
