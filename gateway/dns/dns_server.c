#include "gateway/dns/dns_server.h"

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "gateway/dns/own_answers.h"
#include "gateway/dns/upstream.h"
#include "gateway/shared/arrivals.h"
#include "gateway/shared/given_addresses.h"
#include "gateway/shared/tcp_conn.h"

#define STREAMS_MAX 16
#define STREAM_TIMEOUT (10 * SECOND)
#define QUERY_MAX ARRIVAL_DATAGRAM_MAX
#define LENGTH_SIZE 2

/* A TCP client, whose questions are taken one at a time. */
struct stream_client {
	struct dns_server *server;
	struct tcp_conn conn;
	uint8_t query[LENGTH_SIZE + QUERY_MAX];
	size_t len;
	bool waiting; /* for the upstream, which also keeps its place taken */
	int64_t deadline;
};

struct dns_server {
	struct gateway_state *state;
	int udp;
	int tcp;
	struct watch udp_watch;
	struct watch tcp_watch;
	struct stream_client streams[STREAMS_MAX];
};

struct query {
	struct dns_server *server;
	struct stream_client *stream; /* NULL for UDP */
	struct socket_address peer;
	size_t len;
	struct question question;
	struct access_decision decision;
	bool asked;
};

static json_t *list_addresses(const struct prefixes *addresses)
{
	json_t *list = json_build("[]");

	for (size_t i = 0; i < addresses->count; i++)
		json_push(list, json_text(ip_format(&addresses->items[i].base).text));
	return list;
}

static bool log_query(const struct query *q, const struct answer *answer)
{
	const bool read = answer->message.len > 0;

	return access_log_write(
		&q->server->state->log, "dns",
		json_build("{ss so ss? so so so so}", "transport", q->stream ? "tcp" : "udp",
			   "name", access_log_text(read ? q->question.name : NULL), "type",
			   read ? question_type(&q->question).text : NULL, "addresses",
			   list_addresses(&answer->addresses), "removed",
			   list_addresses(&answer->removed), "bytes_from_guest", json_count(q->len),
			   "bytes_to_guest", json_count(answer->message.len)),
		&q->decision, q->asked);
}

static void send_answer(const struct query *q, const struct buffer *message)
{
	uint8_t length[LENGTH_SIZE];

	if (!q->stream) {
		/* A datagram that cannot be sent is one that the guest asks for again. */
		(void)sendto(q->server->udp, message->data, message->len, 0, &q->peer.any,
			     q->peer.len);
		return;
	}
	ns_put16((unsigned int)message->len, length);
	buffer_add(&q->stream->conn.out, length, sizeof(length));
	buffer_add(&q->stream->conn.out, message->data, message->len);
}

static void on_reply(void *context, const uint8_t *reply, size_t len)
{
	scoped_free struct query *q = context;
	struct gateway_state *state = q->server->state;
	const struct known_name *known = map_find_text(&state->names, q->question.name);
	scoped_answer struct answer answer = { 0 };

	if (!reply || !answer_rebuild(&answer, &q->question, &state->policy, reply, len,
				      q->stream ? NS_MAXMSG : NS_PACKETSZ)) {
		access_set(&q->decision, ACCESS_FAILED, "upstream", "the upstream gave no answer");
		answer_start(&answer, &q->question, ns_r_servfail);
	}
	if (!log_query(q, &answer))
		answer_start(&answer, &q->question, ns_r_refused);
	for (size_t i = 0; i < answer.addresses.count && policy_is_transparent(&state->policy); i++)
		given_add(state, known, &answer.addresses.items[i].base);
	send_answer(q, &answer.message);
	if (q->stream) {
		q->stream->waiting = false;
		loop_call_again(&state->loop, q->stream->conn.fd, &q->stream->conn.watch);
	}
}

/* Makes the answer, unless q->asked says that the upstream is to be asked. */
static void decide(struct query *q, struct answer *answer)
{
	struct gateway_state *state = q->server->state;

	q->decision = access_check_question(&state->policy, q->question.name);
	answer_start(answer, &q->question, ns_r_refused);
	if (!access_passes(&q->decision) || !access_log_has_room(&state->log))
		return;
	if (own_answer_exists(&state->policy, &q->question)) {
		own_answer_make(state, &q->question, &q->decision, answer);
	} else if (question_is_served(&q->question)) {
		q->asked = gateway_admit_name(state, q->question.name, &q->decision);
	} else {
		/* "No such record" lets a client that asks for HTTPS records go on to A. */
		access_set(&q->decision, ACCESS_REFUSED, "dns_type",
			   "records of this type are not served");
		answer_start(answer, &q->question, ns_r_noerror);
	}
}

/*
 * With no proxy to do it for them, 250 programs that fetch from one name ask 250 times. What they
 * repeat carries nothing out, so it does not count against dns_rate.
 */
static bool is_repeat(const struct gateway_state *state, const struct question *question)
{
	if (state->policy.mode != MODE_CONTROLLED || !policy_is_transparent(&state->policy))
		return false;
	if (own_answer_exists(&state->policy, question))
		return question->type == ns_t_aaaa || map_find_text(&state->names, question->name);
	return upstream_knows(state->upstream, question->name, question->type);
}

/* Takes over q. */
static void serve(struct query *q, const uint8_t *message)
{
	struct gateway_state *state = q->server->state;
	scoped_answer struct answer answer = { 0 };
	const bool read = q->len <= QUERY_MAX && question_read(message, q->len, &q->question);
	const bool repeats = read && is_repeat(state, &q->question);
	const bool in_rate = repeats ? gateway_takes_repeat(state) : gateway_takes_question(state);

	if (!read)
		access_set(&q->decision, ACCESS_REFUSED, "framing", "that is no DNS question");
	else if (in_rate)
		decide(q, &answer);
	else
		answer_start(&answer, &q->question, ns_r_refused);
	if (q->asked) {
		if (q->stream)
			q->stream->waiting = true;
		upstream_ask(state->upstream, q->question.name, q->question.type, repeats, on_reply,
			     q);
		return;
	}
	if (in_rate)
		log_query(q, &answer);
	else
		state->log.floods[FLOOD_DNS_RATE]++;
	if (read)
		send_answer(q, &answer.message);
	else if (q->stream)
		q->stream->conn.broken = true;
	free(q);
}

static struct query *new_query(struct dns_server *server, size_t len)
{
	struct query *q = mem_zeroed(1, sizeof(*q));

	q->server = server;
	q->len = len;
	return q;
}

static void serve_datagram(void *server, struct arrival *arrival)
{
	struct query *q = new_query(server, arrival->len);

	q->peer = arrival->peer;
	serve(q, arrival->datagram);
}

static void on_datagram(void *context)
{
	struct dns_server *server = context;

	arrivals_receive(server->state, server->udp, serve_datagram, server);
}

/* Returns whether a whole query is there, or the length of one that is too long. */
static bool read_query(struct stream_client *c)
{
	for (size_t got = 1; got; c->len += got) {
		const size_t whole = LENGTH_SIZE + (c->len < LENGTH_SIZE ? 0 : ns_get16(c->query));

		if (c->len == whole || whole > sizeof(c->query))
			return true;
		got = tcp_conn_read(&c->conn, c->query + c->len, whole - c->len);
	}
	return false;
}

static void on_stream(void *context)
{
	struct stream_client *c = context;

	while (tcp_conn_flush(&c->conn, UINT64_MAX))
		continue;
	if (c->waiting)
		return;
	if (!c->conn.broken && !tcp_conn_unsent(&c->conn) && read_query(c)) {
		struct query *q = new_query(c->server, ns_get16(c->query));

		q->stream = c;
		c->len = 0;
		c->deadline = clock_steady() + STREAM_TIMEOUT;
		serve(q, c->query + LENGTH_SIZE);
		loop_call_again(&c->server->state->loop, c->conn.fd, &c->conn.watch);
	} else if (c->conn.broken || c->conn.ended) {
		tcp_conn_close(&c->conn);
	}
}

static void serve_connection(void *context, struct arrival *arrival)
{
	struct dns_server *server = context;
	struct stream_client *c = server->streams;

	while (c < server->streams + STREAMS_MAX && c->conn.fd >= 0)
		c++;
	if (c == server->streams + STREAMS_MAX) {
		server->state->log.floods[FLOOD_CONNECTIONS]++;
		return;
	}
	*c = (struct stream_client){ server, .deadline = clock_steady() + STREAM_TIMEOUT };
	if (!tcp_conn_open(&c->conn, &server->state->loop, io_take(&arrival->connection),
			   (struct watch){ on_stream, c }))
		tcp_conn_close(&c->conn);
}

static void on_connection(void *context)
{
	struct dns_server *server = context;

	arrivals_accept(server->state, server->tcp, serve_connection, server);
}

struct dns_server *dns_server_open(struct gateway_state *state, int udp, int tcp, struct err *e)
{
	struct dns_server *server = mem_zeroed(1, sizeof(*server));

	*server = (struct dns_server){
		state, udp, tcp, { on_datagram, server }, { on_connection, server }
	};
	for (size_t i = 0; i < STREAMS_MAX; i++)
		server->streams[i].conn.fd = -1;
	if (loop_add(&state->loop, udp, &server->udp_watch, e) == 0 &&
	    loop_add(&state->loop, tcp, &server->tcp_watch, e) == 0)
		return server;
	free(server);
	return NULL;
}

bool dns_server_tick(struct dns_server *server)
{
	bool any = false;

	for (struct stream_client *c = server->streams; c < server->streams + STREAMS_MAX; c++) {
		if (c->conn.fd >= 0 && !c->waiting && clock_steady() >= c->deadline)
			tcp_conn_close(&c->conn);
		any |= c->conn.fd >= 0;
	}
	return any;
}
