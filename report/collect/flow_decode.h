/* The decoding of what flows carry, within one limit on memory for all of them. */
#pragma once

#include <sys/queue.h>

#include "report/collect/credit.h"

/* Past this the least recently used are let go, so that a flood does not blind the rest. */
#define DECODERS_BYTES_MAX ((size_t)32 * 1024 * 1024)

/* One flow's part. Zero it, and set the first two. */
struct decoding {
	uint16_t peer_port;
	bool guessed; /* which side is the guest */
	bool speaks_http;
	bool connected;  /* through a proxy, so that no later name says where it goes */
	bool closed;     /* by the network */
	bool decrypted;  /* what follows is about the bytes inside TLS */
	bool unreadable; /* and it has been counted that some of those are not known */
	bool has_start[2];
	bool done[2];
	uint32_t start[2];
	uint32_t banner; /* bytes from the network before any HTTP, as with SOCKS */
	struct decoder *decoders[2];
	struct responder *responder;
	struct decrypter *decrypter;
	struct credit credit;
	struct mark last; /* for the caller to set */
};

struct decoders {
	struct tables *tables;
	struct http_bodies *bodies;
	TAILQ_HEAD(, holder) holders;
	size_t bytes;
};

void decoders_init(struct decoders *decoders, struct tables *tables, struct http_bodies *bodies);

/* Not for fragments. */
void decoding_add(struct decoders *decoders, struct decoding *decoding, const struct packet *packet,
		  enum side side);

/* Decodes what still waits, and frees it. early says that the flow may go on. */
void decoding_finish(struct decoders *decoders, struct decoding *decoding, bool early);
