#include "gateway/proxy/client.h"

#include "core/clock.h"

#define LINGER (5 * SECOND)

void client_enter(struct client *c, enum phase phase)
{
	const int64_t idle = c->state->policy.gateway_settings.idle_timeout;
	const bool lingers = phase == PHASE_CLOSING && c->guest.shut;

	c->phase = phase;
	c->deadline = clock_steady() + (lingers ? clock_sooner(idle, LINGER) : idle);
}

static struct cursor unread(const struct client *c)
{
	return cursor_of(c->unread.data + c->unread_at, c->unread.len - c->unread_at);
}

struct cursor client_peek_more(struct client *c)
{
	static char chunk[CLIENT_CHUNK_SIZE];

	if (c->unread_at == c->unread.len) {
		buffer_clear(&c->unread);
		c->unread_at = 0;
	}
	buffer_add(&c->unread, chunk, tcp_conn_read(&c->guest, chunk, sizeof(chunk)));
	return unread(c);
}

struct cursor client_peek(struct client *c)
{
	return c->unread_at == c->unread.len ? client_peek_more(c) : unread(c);
}

void client_await_request(struct client *c)
{
	transaction_close(c);
	tcp_conn_set_abrupt(&c->guest, false);
	request_free(&c->request);
	request_init(&c->request, c->pinned.port ? &c->pinned : NULL);
	c->request.plain_body = c->state->simulation;
	c->refusal_form = REFUSE_IN_HTTP;
	client_enter(c, PHASE_HEAD);
}

void client_hang_up(struct client *c)
{
	transaction_close(c);
	dial_stop(c);
	tcp_conn_close(&c->server);
	client_enter(c, PHASE_CLOSING);
}
