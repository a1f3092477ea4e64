#include "gateway/simulate/smtp.h"

#include <strings.h>

#include "core/text.h"

#define LINE_MAX_KEPT 1024
#define SERVER_NAME "mail.example"

void smtp_greet(struct buffer *replies)
{
	buffer_text(replies, "220 " SERVER_NAME " ESMTP\r\n");
}

/* What follows the command, or NULL if the line is another. */
static const char *after(const char *line, const char *command)
{
	return strncasecmp(line, command, strlen(command)) == 0 ? line + strlen(command) : NULL;
}

static void add_mailbox(struct buffer *list, const char *text)
{
	const char *start = text + strspn(text, " <");

	if (list->len)
		buffer_add_some(list, ",", 1, LINE_MAX_KEPT);
	buffer_add_some(list, start, strcspn(start, "> "), LINE_MAX_KEPT);
}

static const char *authenticate(struct smtp *s, const char *rest)
{
	const bool asks_user = after(rest, "LOGIN");
	const bool has_first_part = strchr(rest, ' ');

	if (!asks_user && has_first_part)
		return "235 Authenticated";
	s->state = asks_user && !has_first_part ? SMTP_AUTH_USER : SMTP_AUTH_SECRET;
	if (!asks_user)
		return "334 ";
	/* "Username:" and "Password:". */
	return has_first_part ? "334 UGFzc3dvcmQ6" : "334 VXNlcm5hbWU6";
}

static const char *reply_to(struct smtp *s, const char *line, enum smtp_event *event)
{
	if (after(line, "EHLO"))
		return s->secure ? "250-" SERVER_NAME "\r\n250-8BITMIME\r\n250 AUTH PLAIN LOGIN"
				 : "250-" SERVER_NAME
				   "\r\n250-8BITMIME\r\n250-STARTTLS\r\n250 AUTH PLAIN LOGIN";
	if (after(line, "AUTH "))
		return authenticate(s, after(line, "AUTH "));
	if (after(line, "MAIL FROM:")) {
		buffer_clear(&s->from);
		buffer_clear(&s->to);
		add_mailbox(&s->from, after(line, "MAIL FROM:"));
	} else if (after(line, "RCPT TO:")) {
		add_mailbox(&s->to, after(line, "RCPT TO:"));
	} else if (after(line, "DATA")) {
		s->state = SMTP_DATA;
		return "354 Go ahead";
	} else if (after(line, "STARTTLS") && !s->secure) {
		*event = SMTP_STARTTLS;
		return "220 Go ahead";
	} else if (after(line, "QUIT")) {
		*event = SMTP_QUIT;
		return "221 Bye";
	}
	return "250 OK";
}

static enum smtp_event read_command(struct smtp *s, struct buffer *replies)
{
	enum smtp_event event = SMTP_MORE;
	const enum smtp_state state = s->state;
	const char *reply = "235 Authenticated";

	s->state = state == SMTP_AUTH_USER ? SMTP_AUTH_SECRET : SMTP_COMMANDS;
	if (state == SMTP_AUTH_USER)
		reply = "334 UGFzc3dvcmQ6";
	else if (state == SMTP_COMMANDS)
		reply = reply_to(s, text_trim(s->line.data), &event);
	buffer_format(replies, "%s\r\n", reply);
	buffer_clear(&s->line);
	return event;
}

static bool line_is(const struct buffer *line, const char *text)
{
	return line->len == strlen(text) && memcmp(line->data, text, line->len) == 0;
}

/* The start of a line waits in s->line for as long as it may be the lone dot that ends it all. */
static enum smtp_event read_message(struct smtp *s, struct cursor part, bool ends_line,
				    const struct smtp_output *out)
{
	if (s->in_line) {
		buffer_add(out->message, part.at, part.left);
		s->in_line = !ends_line;
		return SMTP_MORE;
	}
	buffer_add(&s->line, part.at, part.left);
	if (line_is(&s->line, ".") || line_is(&s->line, ".\r"))
		return SMTP_MORE;
	const bool ends = line_is(&s->line, ".\r\n") || line_is(&s->line, ".\n");
	const size_t skipped = s->line.data[0] == '.';

	if (ends) {
		s->state = SMTP_COMMANDS;
		buffer_text(out->replies, "250 Queued\r\n");
	} else {
		buffer_add(out->message, s->line.data + skipped, s->line.len - skipped);
	}
	s->in_line = !ends_line;
	buffer_clear(&s->line);
	return ends ? SMTP_MAIL : SMTP_MORE;
}

enum smtp_event smtp_read(struct smtp *s, struct cursor *bytes, const struct smtp_output *out)
{
	if (!bytes->left)
		return SMTP_MORE;
	const uint8_t *end = memchr(bytes->at, '\n', bytes->left);
	const struct cursor part =
		cursor_take(bytes, end ? (size_t)(end - bytes->at) + 1 : bytes->left);

	if (s->state == SMTP_DATA)
		return read_message(s, part, end, out);
	buffer_add(out->commands, part.at, part.left);
	buffer_add_some(&s->line, part.at, part.left, LINE_MAX_KEPT);
	return end ? read_command(s, out->replies) : SMTP_MORE;
}

void smtp_free(struct smtp *s)
{
	buffer_free(&s->line);
	buffer_free(&s->from);
	buffer_free(&s->to);
}
