/* Where the decoders say what they saw. Every text is printable ASCII, escaped as text.h does. */
#pragma once

#include "core/cursor.h"

enum sighting_kind {
	SIGHTING_QUESTION, /* name, type */
	SIGHTING_ANSWER,   /* name, type, value, status */
	SIGHTING_TLS,      /* name, alpn, ja4, transport */
	SIGHTING_HTTP,     /* name, method, path */
	SIGHTING_CONSOLE,  /* kind, detail, text, console */
	SIGHTING_KINDS,
};

#define SIGHTING_TEXTS 4

enum mishap {
	MISHAP_UNDECODED,    /* it began as a protocol that we know, and went wrong */
	MISHAP_GUEST_ANSWER, /* a DNS answer that the guest sent */
	MISHAP_HOLE,         /* bytes of a stream that never came */
	MISHAP_LIMIT,        /* more was waiting, or a message was longer, than we keep */
	MISHAPS,
};

struct observer {
	/* Unused texts are NULL. */
	void (*see)(void *context, enum sighting_kind kind,
		    const char *const texts[SIGHTING_TEXTS]);
	void *context;
	uint64_t *mishaps; /* MISHAPS counts */
};

#define SHOWN_BYTES_MAX 512

struct shown {
	char text[SHOWN_BYTES_MAX * 4 + 4];
};

/* Escapes guest bytes. More than SHOWN_BYTES_MAX are cut, and end in "...". */
void shown_bytes(struct shown *out, struct cursor bytes);

/* The same for a host, in lower case and without its user, port, brackets or final dot. */
void shown_host(struct shown *out, struct cursor authority);
