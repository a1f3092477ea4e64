/* A mail server that takes everything, from anyone and with any password, and delivers nothing. */
#pragma once

#include "core/buffer.h"
#include "core/cursor.h"

enum smtp_event {
	SMTP_MORE,
	SMTP_MAIL, /* a message has ended; from and to are still its own */
	SMTP_STARTTLS,
	SMTP_QUIT,
};

enum smtp_state {
	SMTP_COMMANDS,
	SMTP_AUTH_USER,
	SMTP_AUTH_SECRET,
	SMTP_DATA,
};

/* A zeroed struct is before the first command. */
struct smtp {
	enum smtp_state state;
	bool secure;  /* for the caller to set: it is inside TLS */
	bool in_line; /* of a message */
	struct buffer line;
	struct buffer from;
	struct buffer to; /* joined by commas */
};

/* What reading adds to. */
struct smtp_output {
	struct buffer *replies;
	struct buffer *commands; /* as they came */
	struct buffer *message;  /* without the dots that were doubled */
};

void smtp_greet(struct buffer *replies);

/* Takes bytes up to the end of a line. */
enum smtp_event smtp_read(struct smtp *smtp, struct cursor *bytes, const struct smtp_output *out);
void smtp_free(struct smtp *smtp);
