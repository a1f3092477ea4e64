/*
 * One connection from the guest to the proxy. The proxy's parts share this: proxy.c admits and
 * ends clients, dial.c finds and reaches the server, and relay.c moves the bytes.
 */
#pragma once

#include "decode/tls.h"
#include "gateway/proxy/request.h"
#include "gateway/proxy/response.h"
#include "gateway/shared/gateway_state.h"
#include "gateway/shared/tcp_conn.h"

enum phase {
	PHASE_HEAD, /* waiting for a request */
	PHASE_RESOLVING,
	PHASE_CONNECTING,
	PHASE_EXCHANGE, /* a plain request and its response */
	PHASE_HELLO,    /* a tunnel that has yet to show its ClientHello */
	PHASE_TUNNEL,
	PHASE_CLOSING, /* the last words go out, and what the guest still sends is thrown away */
	PHASE_DONE,
};

/* One request or tunnel, as the log has it. */
struct transaction {
	uint64_t id; /* 0 while there is none */
	struct access_decision decision;
	bool opened; /* its first line is in the log */
	uint64_t sent;
	uint64_t received;
	bool answered; /* the guest has had bytes for it, so it is too late to refuse in words */
	unsigned int status;
};

struct client {
	struct gateway_state *state;
	struct client *next, *previous;
	struct proxy *proxy;
	enum phase phase;
	int64_t deadline; /* steady */

	struct tcp_conn guest;
	struct buffer unread; /* from the guest */
	size_t unread_at;
	struct authority pinned; /* see request_init; its port is 0 for none */
	struct request request;
	struct response response;
	struct hello_reader hello;
	struct transaction transaction;

	struct tcp_conn server;
	struct authority serving; /* whom that line is to */
	struct ip address;
	bool has_address;
	bool reused;
	struct addresses candidates;
	size_t tried;
	unsigned int lookups; /* under way, each with a pointer to this */
};

/* transaction.c */

/* Gives the request an id and a decision. */
void transaction_begin(struct client *c);

/* Writes the line that must stand before a byte goes out. False if it ended the transaction. */
bool transaction_open(struct client *c);

/* Writes the last line. */
void transaction_close(struct client *c);

/* The same for a transaction that is cut off, which has failed unless it was an open tunnel. */
void transaction_drop(struct client *c, const char *reason, const char *why);

/*
 * Ends the transaction by its decision, and the connection with it: in words if the guest can read
 * them, or else by a reset, since an orderly end would pass for the end of the response.
 */
void transaction_abort(struct client *c);

/* The cap that the transaction's outgoing bytes count against. */
enum cap transaction_cap(const struct client *c);

/* Moves to a phase, which has until the idle timeout. */
void client_enter(struct client *c, enum phase phase);

/* A whole response of the proxy's own. */
void refusal_write(struct buffer *out, unsigned int status, const struct access_decision *decision);

/* dial.c */

/* Goes through PHASE_RESOLVING and PHASE_CONNECTING, or aborts the transaction. */
void dial_start(struct client *c);

/* Returns whether the server's connection is up and the transaction is open. */
bool dial_advance(struct client *c);

/* Gives up on the address that is being tried. */
void dial_next(struct client *c, int cause);

/* relay.c */

/* Does what can be done now. Returns false if that was nothing. */
bool relay_step(struct client *c);
