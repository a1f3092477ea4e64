/* Answering in the server's place: a page for a request, a mail server, and for the rest silence.
 */
#include "core/text.h"
#include "gateway/proxy/client.h"
#include "gateway/simulate/pages.h"

#define SELF_CHECK_AGENT "User-Agent: tapwitness-selfcheck "

/* Counts what has been added to the guest's buffer since it had that length. */
static void count_said(struct client *c, size_t before)
{
	c->transaction.received += c->guest.out.len - before;
	c->transaction.answered = true;
}

static void keep(struct client *c, struct sent_item *item, struct buffer *bytes)
{
	sent_item_add(c->state->simulation, item, bytes->data, bytes->len);
	buffer_clear(bytes);
}

void simulated_begin(struct client *c)
{
	const size_t before = c->guest.out.len;

	if (!transaction_open(c))
		return;
	if (c->transaction.kind == KIND_HTTP) {
		c->transaction.sent = c->request.head_len;
		if (c->request.expects_continue && !c->request.whole)
			buffer_text(&c->guest.out, "HTTP/1.1 100 Continue\r\n\r\n");
		client_enter(c, PHASE_SIMULATED_HTTP);
		return;
	}
	c->smtp.secure = c->guest.tls;
	if (c->transaction.kind == KIND_SMTP)
		smtp_greet(&c->guest.out);
	count_said(c, before);
	client_enter(c,
		     c->transaction.kind == KIND_SMTP ? PHASE_SIMULATED_MAIL : PHASE_SIMULATED_RAW);
}

/* Only the self-check is told who answers. */
static void answer(struct client *c)
{
	const struct request *r = &c->request;
	const struct page page = page_for(&c->state->simulation->files, r->to.name, r->path.data);
	struct buffer *out = &c->guest.out;
	const size_t before = out->len;

	buffer_format(out, "HTTP/1.1 %u %s\r\n", page.status,
		      http_status_str((enum http_status)page.status));
	if (r->headers.len && strstr(r->headers.data, SELF_CHECK_AGENT))
		buffer_text(out, "Tapwitness-Rule: simulated\r\n");
	if (page.status != HTTP_STATUS_NO_CONTENT)
		buffer_format(out, "Content-Type: %s\r\nContent-Length: %zu\r\n", page.type,
			      page.body.left);
	buffer_format(out, "%s%s\r\n", page.headers, r->keep_alive ? "" : "Connection: close\r\n");
	count_said(c, before);
	c->page = text_equal(r->method, "HEAD") ? cursor_of("", 0) : page.body;
	c->transaction.status = page.status;
	access_set(&c->transaction.decision, ACCESS_ALLOWED, "simulated", "%s%s%s", page.source,
		   page.file ? ": " : "", page.file ? page.file : "");
}

static bool read_body(struct client *c)
{
	struct request *r = &c->request;
	const struct cursor bytes = client_peek(c);
	const size_t taken = request_parse(r, (const char *)bytes.at, bytes.left, &c->server.out);

	c->unread_at += taken;
	c->transaction.sent += taken;
	keep(c, &c->sent, &c->server.out);
	if (r->fault)
		TRANSACTION_ABORT(c, ACCESS_FAILED, "framing", "%s", r->fault);
	else if (r->whole)
		answer(c);
	else if (c->guest.ended)
		TRANSACTION_ABORT(c, ACCESS_FAILED, "guest",
				  "the guest hung up before the end of its request");
	return taken || r->whole || c->phase != PHASE_SIMULATED_HTTP;
}

static bool step_http(struct client *c)
{
	if (!c->transaction.answered)
		return read_body(c);
	if (tcp_conn_unsent(&c->guest))
		return false;
	const struct cursor part = cursor_take_some(&c->page, CLIENT_CHUNK_SIZE);

	buffer_add(&c->guest.out, part.at, part.left);
	c->transaction.received += part.left;
	if (c->page.left)
		return true;
	if (c->request.keep_alive)
		client_await_request(c);
	else
		client_hang_up(c);
	return true;
}

static enum smtp_event read_line(struct client *c, struct cursor *bytes)
{
	scoped_buffer struct buffer commands = { 0 };
	scoped_buffer struct buffer message = { 0 };
	const size_t left = bytes->left;
	const size_t before = c->guest.out.len;
	const enum smtp_event event = smtp_read(
		&c->smtp, bytes, &(struct smtp_output){ &c->guest.out, &commands, &message });

	c->unread_at += left - bytes->left;
	c->transaction.sent += left - bytes->left;
	count_said(c, before);
	keep(c, &c->sent, &commands);
	keep(c, &c->mail, &message);
	return event;
}

static bool step_mail(struct client *c)
{
	if (tcp_conn_unsent(&c->guest))
		return false;
	/* Its answer to STARTTLS has gone out, in the clear. */
	if (c->smtp.secure && !c->guest.tls) {
		client_enter(c, PHASE_SNI);
		return true;
	}
	struct cursor bytes = client_peek(c);
	enum smtp_event event = SMTP_MORE;

	if (!bytes.left && !c->guest.ended)
		return false;
	if (!bytes.left)
		event = SMTP_QUIT;
	while (bytes.left && event == SMTP_MORE && c->guest.out.len < CLIENT_CHUNK_SIZE)
		event = read_line(c, &bytes);
	c->smtp.secure |= event == SMTP_STARTTLS;
	if (event == SMTP_MAIL)
		transaction_log_mail(c);
	else if (event == SMTP_QUIT)
		client_hang_up(c);
	return true;
}

static bool step_raw(struct client *c)
{
	const struct cursor bytes = client_peek(c);

	sent_item_add(c->state->simulation, &c->sent, bytes.at, bytes.left);
	c->unread_at += bytes.left;
	c->transaction.sent += bytes.left;
	if (!bytes.left && c->guest.ended)
		client_hang_up(c);
	return bytes.left || c->guest.ended;
}

bool simulated_step(struct client *c)
{
	if (c->phase == PHASE_SIMULATED_HTTP)
		return step_http(c);
	return c->phase == PHASE_SIMULATED_MAIL ? step_mail(c) : step_raw(c);
}
