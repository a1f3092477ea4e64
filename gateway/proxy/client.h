/*
 * One connection from the guest: to the proxy's port, or caught on its way elsewhere. The proxy's
 * parts share this:
 *
 *   proxy.c        admits and ends clients, and steps each by its phase
 *   intercept.c    finds out whom a connection is for by its first bytes, and opens up its TLS
 *   relay.c        reads requests and moves the bytes
 *   simulated.c    answers in the server's place
 *   dial.c         finds and reaches the server
 *   transaction.c  judges and logs
 */
#pragma once

#include "decode/tls.h"
#include "gateway/proxy/request.h"
#include "gateway/proxy/response.h"
#include "gateway/shared/tcp_conn.h"
#include "gateway/simulate/simulation.h"
#include "gateway/simulate/smtp.h"

#define CLIENT_CHUNK_SIZE ((size_t)128 * 1024)
#define ATTEMPTS_MAX 4

enum phase {
	PHASE_SNIFF,     /* waiting for the first bytes, which say what the guest speaks */
	PHASE_SNI,       /* reading a ClientHello, which says whom it is for */
	PHASE_HANDSHAKE, /* with the guest */
	PHASE_HEAD,      /* waiting for a request */
	PHASE_RESOLVING,
	PHASE_CONNECTING,
	PHASE_PARENT,   /* waiting for the parent proxy's answer to a CONNECT */
	PHASE_SECURING, /* the handshake with the server */
	PHASE_EXCHANGE, /* a request and its response */
	PHASE_HELLO,    /* a tunnel that has yet to show its ClientHello */
	PHASE_TUNNEL,
	PHASE_SIMULATED_HTTP,
	PHASE_SIMULATED_MAIL,
	PHASE_SIMULATED_RAW,
	PHASE_CLOSING, /* the last words go out, and what the guest still sends is thrown away */
	PHASE_DONE,
};

enum transaction_kind {
	KIND_HTTP,
	KIND_TUNNEL,
	KIND_TLS, /* an inspected session that came to no request */
	KIND_SMTP,
	KIND_MAIL,
	KIND_RAW,
};

/* One request or tunnel, as the log has it. */
struct transaction {
	uint64_t id; /* 0 while there is none */
	enum transaction_kind kind;
	struct access_decision decision;
	bool opened; /* its first line is in the log */
	uint64_t sent;
	uint64_t received;
	bool continued; /* it began in an earlier log, which has these parts of the two */
	uint64_t sent_earlier;
	uint64_t received_earlier;
	bool answered; /* the guest has had bytes for it, so it is too late to refuse in words */
	unsigned int status;
};

/* What the guest can make sense of as a refusal. */
enum refusal_form {
	REFUSE_IN_HTTP,
	REFUSE_BY_ALERT,
	REFUSE_BY_RESET,
};

/* A call to one address. */
struct attempt {
	int fd;
	struct ip address;
	int64_t deadline; /* steady */
};

struct dial {
	struct addresses candidates;
	size_t tried;
	struct attempt attempts[ATTEMPTS_MAX];
	size_t attempt_count;
	int cause;            /* of the last call that failed */
	unsigned int lookups; /* under way, each with a pointer to the client */
	bool to_bound;        /* the address is the one that the guest was given, and called */
	bool by_parent;
};

struct client {
	struct gateway_state *state;
	struct client *next, *previous;
	struct proxy *proxy;
	enum phase phase;
	int64_t deadline; /* steady */

	struct tcp_conn guest;
	uint16_t guest_port;
	struct buffer unread; /* from the guest */
	size_t unread_at;
	enum refusal_form refusal_form;
	struct authority pinned; /* see request_init; its port is 0 for none */
	struct request request;
	struct response response;
	struct transaction transaction;

	bool caught;
	struct ip bound; /* where it was going, if it was caught */
	uint16_t bound_port;
	struct authority named; /* by a CONNECT, by DNS or by its SNI; the name may be "" */
	bool must_keep_name;    /* as that of a CONNECT */
	bool may_tunnel;        /* if it turns out to be neither TLS nor HTTP */
	bool unlogged;          /* it has been intercepted, and no transaction has begun since */
	int64_t secured_at;     /* steady */
	struct hello_reader hello;
	size_t hello_len; /* of what is unread, the hello's reader has had this much */

	struct tcp_conn server;
	struct authority serving; /* whom that connection is to */
	struct ip address;
	bool has_address;
	bool reused;
	struct dial dial;

	struct sent_item sent;
	struct sent_item mail;
	struct smtp smtp;
	struct cursor page; /* what is still to be sent of a simulated body */
};

/* The steps do what can be done now, and return false if that was nothing. */

/* client.c */

/* Moves to a phase, which has until the idle timeout. */
void client_enter(struct client *c, enum phase phase);

/* What the guest has sent and nobody has taken yet. The second reads on though some is left. */
struct cursor client_peek(struct client *c);
struct cursor client_peek_more(struct client *c);

/* Ends the transaction, and then waits for the next request, or closes in order. */
void client_await_request(struct client *c);
void client_hang_up(struct client *c);

/* transaction.c */

/* Gives the request an id and a decision. */
void transaction_begin(struct client *c);

/* The same for a connection that has no request, and is to c->named. */
void transaction_begin_as(struct client *c, enum transaction_kind kind);

/* Writes the line that must stand before a byte goes out. False if it ended the transaction. */
bool transaction_open(struct client *c);

/* Writes the last line. */
void transaction_close(struct client *c);

/* At a rollover, one that is open gets a last line in the old log, and a first in the new. */
void transaction_leave_log(struct client *c);
void transaction_enter_log(struct client *c);

/* The same for a transaction that is cut off, which has failed unless it was an open tunnel. */
void transaction_drop(struct client *c, const char *reason, const char *why);

/* Writes a line of its own for the mail that has come so far. */
void transaction_log_mail(struct client *c);

/*
 * Ends the transaction by its decision, and the connection with it: in words if the guest can read
 * them, or else by a reset, since an orderly end would pass for the end of the response.
 */
void transaction_abort(struct client *c);

/* Sets the decision first. */
#define TRANSACTION_ABORT(c, ...)                                                                  \
	(access_set(&(c)->transaction.decision, __VA_ARGS__), transaction_abort(c))

/* What the policy in force says of the transaction. */
struct access_decision transaction_judge(const struct client *c);

/* The cap that the transaction's outgoing bytes count against. */
enum cap transaction_cap(const struct client *c);

/* A whole response of the proxy's own. */
void refusal_write(struct buffer *out, unsigned int status, const struct access_decision *decision);

/* dial.c */

/* Goes through the phases from PHASE_RESOLVING to PHASE_SECURING, or aborts the transaction. */
void dial_start(struct client *c);

/* Returns whether the server's connection is up and the transaction is open. */
bool dial_advance(struct client *c);

/* The deadline of PHASE_CONNECTING has come. */
void dial_time_out(struct client *c);

/* Ends the calls that are under way. */
void dial_stop(struct client *c);

/* intercept.c */

/* For a connection that was caught, or a CONNECT that was accepted unread. c->named is set. */
void intercept_begin(struct client *c);
bool intercept_step(struct client *c);

/* Returns false if the deadline was not that of a wait for the first bytes. */
bool intercept_time_out(struct client *c);

/* The connection ends. Logs it, if nothing else has. */
void intercept_end(struct client *c, const char *reason, const char *why);

/* relay.c */

bool relay_step(struct client *c);

/* simulated.c */

/* For a transaction that has begun and passes. */
void simulated_begin(struct client *c);
bool simulated_step(struct client *c);
