/*
 * A connection that was caught, or a CONNECT to a name that is inspected, is judged by what it
 * says:
 *
 *   SNIFF -> HTTP:    HEAD, where the Host header decides
 *         -> TLS:     SNI -> a tunnel to that name, or HANDSHAKE -> HEAD (simulated: SNIFF again)
 *         -> neither: a tunnel to the address, if the guest was given it for a name with that port
 *
 * Where the server speaks first, no first bytes come. So a name:port entry is a tunnel at once, and
 * wherever else one is allowed, the wait for them is short.
 *
 * The guest's handshake comes before the server is called. So whatever goes wrong out there reaches
 * the guest as an HTTP error that names the cause.
 */
#include "core/clock.h"
#include "core/ports.h"
#include "core/text.h"
#include "gateway/proxy/client.h"
#include "gateway/proxy/first_bytes.h"
#include "gateway/tls/issuer.h"

#define SERVER_FIRST_WAIT SECOND
/* A browser keeps a spare connection for longer than this. */
#define REFUSAL_TIME (3 * SECOND)
#define SMTPS_PORT 465

static bool is_web_port(uint16_t port)
{
	return port == PORT_HTTP || port == PORT_HTTPS;
}

static bool is_mail(const struct client *c)
{
	const uint16_t port = c->named.port;

	return port == 25 || port == 587 || port == 2525 || (port == SMTPS_PORT && c->guest.tls);
}

static bool is_inspected(const struct client *c)
{
	return gateway_inspects(&c->state->policy.gateway_settings, c->named.name);
}

static bool is_allowed(const struct client *c)
{
	const struct access_decision decision =
		access_check_request(&c->state->policy, c->named.name, c->named.port, false);

	return access_passes(&decision);
}

static void serve_as(struct client *c, enum transaction_kind kind)
{
	transaction_begin_as(c, kind);
	if (!access_passes(&c->transaction.decision))
		transaction_abort(c);
	else if (c->state->simulation)
		simulated_begin(c);
	else
		dial_start(c);
}

static void tunnel_unread(struct client *c)
{
	c->dial.to_bound = c->caught;
	serve_as(c, KIND_TUNNEL);
}

/* The lists' own refusal of the name says most, where there is one. */
static void refuse(struct client *c, const char *reason, const char *why)
{
	transaction_begin_as(c, KIND_TUNNEL);
	if (!*c->named.name && !is_web_port(c->named.port))
		access_set(&c->transaction.decision, ACCESS_REFUSED, "not_given",
			   "the guest was given this address for no listed name");
	else if (!*c->named.name || access_passes(&c->transaction.decision))
		access_set(&c->transaction.decision, ACCESS_REFUSED, reason, "%s", why);
	transaction_abort(c);
}

static void serve_other(struct client *c)
{
	if (c->state->simulation)
		serve_as(c, KIND_RAW);
	else if (c->may_tunnel)
		tunnel_unread(c);
	else if (c->must_keep_name && c->named.port == PORT_HTTPS)
		refuse(c, "sni",
		       "a tunnel to port 443 starts with a ClientHello for the name asked for");
	else
		refuse(c, "protocol",
		       "it speaks neither HTTP nor TLS; for that, list it as NAME:PORT");
}

static void begin_simulated(struct client *c)
{
	if (is_mail(c))
		serve_as(c, KIND_SMTP);
	else
		client_enter(c, PHASE_SNIFF);
}

void intercept_begin(struct client *c)
{
	const struct policy *policy = &c->state->policy;
	const uint16_t port = c->named.port;

	c->unlogged = true;
	c->refusal_form = REFUSE_BY_RESET;
	if (c->state->simulation) {
		begin_simulated(c);
		return;
	}
	const bool allowed = !is_web_port(port) && is_allowed(c);
	const bool names_port = allowed && access_names_port(policy, c->named.name, port);

	c->may_tunnel = names_port || (allowed && !is_inspected(c));
	if (names_port && !is_inspected(c)) {
		tunnel_unread(c);
	} else if (allowed || is_web_port(port) ||
		   gateway_settings_has_port(&policy->gateway_settings, port)) {
		client_enter(c, PHASE_SNIFF);
		if (c->may_tunnel)
			c->deadline = clock_steady() + SERVER_FIRST_WAIT;
	} else {
		refuse(c, "port", "no entry has that port");
	}
}

static void serve_http(struct client *c)
{
	const bool keeps_name = !c->state->simulation && (c->must_keep_name || c->guest.tls);

	c->pinned = c->named;
	c->pinned.tls = c->guest.tls;
	if (!keeps_name)
		c->pinned.name[0] = '\0';
	client_await_request(c);
}

/* A silent connection to an address that the guest was not given is a probe. */
static void end_silent(struct client *c)
{
	if (c->state->simulation ? !c->guest.tls : !*c->named.name)
		serve_other(c);
	else
		client_hang_up(c);
}

static bool step_sniff(struct client *c)
{
	const size_t before = c->unread.len - c->unread_at;
	const struct cursor bytes = client_peek_more(c);
	const enum client_protocol protocol = first_bytes_are(bytes);
	const bool wants_tls =
		c->must_keep_name && c->named.port == PORT_HTTPS && !c->state->simulation;
	/* On port 80, TLS would be a way round the rules for plain HTTP. */
	const bool takes_tls =
		!c->guest.tls && (c->state->simulation || c->named.port != PORT_HTTP);

	if (protocol == SPEAKS_UNKNOWN && !c->guest.ended)
		return bytes.left > before;
	if (!bytes.left && !c->may_tunnel)
		end_silent(c);
	else if (protocol == SPEAKS_TLS && takes_tls)
		client_enter(c, PHASE_SNI);
	else if (protocol == SPEAKS_HTTP && !wants_tls)
		serve_http(c);
	else
		serve_other(c);
	return true;
}

/* The hello stays unread, for whoever is to get it. */
static enum hello_state read_hello(struct client *c, bool *moved)
{
	struct cursor bytes = client_peek_more(c);
	const size_t len = bytes.left;

	cursor_take(&bytes, c->hello_len);
	*moved = bytes.left > 0;
	const enum hello_state state = *moved ? hello_read_records(&c->hello, &bytes) : HELLO_MORE;

	c->hello_len = len - bytes.left;
	if (state == HELLO_MORE && (c->guest.ended || len > 2 * TLS_HELLO_MAX))
		return HELLO_NOT_TLS;
	return state;
}

/* False unless it names exactly one host. */
static bool read_sni(const struct client *c, struct authority *claimed)
{
	struct hello hello = { 0 };

	*claimed = (struct authority){ .port = c->named.port };
	if (!hello_parse(&c->hello.handshake, false, &hello) || hello.server_names != 1 ||
	    !hello.server_name.left || hello.server_name.left >= sizeof(claimed->name) ||
	    memchr(hello.server_name.at, 0, hello.server_name.left))
		return false;
	memcpy(claimed->name, hello.server_name.at, hello.server_name.left);
	name_fold(claimed->name);
	return true;
}

static bool step_hello(struct client *c)
{
	struct authority claimed;
	bool moved;
	const enum hello_state state = read_hello(c, &moved);

	if (state == HELLO_MORE)
		return moved;
	if (!c->hello_len && c->guest.ended)
		client_hang_up(c);
	else if (state == HELLO_WHOLE && read_sni(c, &claimed) &&
		 text_equal(claimed.name, c->request.to.name))
		client_enter(c, PHASE_TUNNEL);
	else
		TRANSACTION_ABORT(
			c, ACCESS_REFUSED, "sni",
			"a tunnel to port 443 starts with a ClientHello for the name asked for");
	return true;
}

static void log_session(struct client *c, const char *reason, const char *why)
{
	transaction_close(c);
	transaction_begin_as(c, KIND_TLS);
	access_set(&c->transaction.decision, ACCESS_FAILED, reason, "%s", why);
	transaction_close(c);
}

static void start_handshake(struct client *c)
{
	struct ip ip;
	const bool has_name = domain_is_valid(c->named.name) || ip_try(c->named.name, &ip);
	const struct address_text address = ip_format(&c->bound);
	SSL *tls = tls_issuer_session(c->state->issuer, has_name ? c->named.name : address.text);

	if (!tls) {
		log_session(c, "tls", "no certificate could be made for it");
		c->phase = PHASE_DONE;
		return;
	}
	tcp_conn_start_tls(&c->guest, tls, client_peek(c));
	c->unread_at = c->unread.len;
	client_enter(c, PHASE_HANDSHAKE);
}

static bool step_sni(struct client *c)
{
	struct authority claimed;
	bool moved;
	const enum hello_state state = read_hello(c, &moved);
	const bool simulated = c->state->simulation;

	if (state == HELLO_MORE)
		return moved;
	if (state != HELLO_WHOLE && simulated) {
		transaction_close(c);
		serve_other(c);
		return true;
	}
	const bool has_sni = state == HELLO_WHOLE && read_sni(c, &claimed);

	c->refusal_form = REFUSE_BY_ALERT;
	if (!simulated &&
	    (!has_sni || (c->must_keep_name && !text_equal(claimed.name, c->named.name)))) {
		refuse(c, "sni", "TLS starts with a ClientHello for one listed name");
		return true;
	}
	if (has_sni)
		c->named = claimed;
	if (is_allowed(c) && is_inspected(c) && access_log_has_room(&c->state->log))
		start_handshake(c);
	else
		serve_as(c, KIND_TUNNEL);
	return true;
}

static void log_failed_handshake(struct client *c)
{
	char why[sizeof(c->transaction.decision.rule)];
	const bool refused = tls_failure_is_refusal();

	if (tls_failure_is_hang_up()) {
		log_session(c, "certificate_refused",
			    "the guest hung up when it was shown the gateway's certificate");
		return;
	}
	TEXT_PUT(why, "%s: %s",
		 refused ? "the guest does not trust the gateway's certificate"
			 : "the guest and the gateway agreed on no TLS 1.2 or 1.3 with HTTP/1.1",
		 tls_failure_text());
	log_session(c, refused ? "certificate_refused" : "tls", why);
}

static bool step_handshake(struct client *c)
{
	const enum handshake state = tcp_conn_shake_hands(&c->guest);

	if (state == HANDSHAKE_WAITS)
		return false;
	c->refusal_form = REFUSE_BY_RESET;
	c->secured_at = clock_steady();
	if (state == HANDSHAKE_FAILED) {
		log_failed_handshake(c);
		c->phase = PHASE_DONE;
	} else if (c->transaction.id) {
		/* After STARTTLS. */
		client_enter(c, PHASE_SIMULATED_MAIL);
	} else if (c->state->simulation) {
		begin_simulated(c);
	} else {
		serve_http(c);
	}
	return true;
}

bool intercept_step(struct client *c)
{
	switch (c->phase) {
	case PHASE_SNIFF:
		return step_sniff(c);
	case PHASE_SNI:
		return step_sni(c);
	case PHASE_HELLO:
		return step_hello(c);
	default:
		return step_handshake(c);
	}
}

bool intercept_time_out(struct client *c)
{
	if (c->phase != PHASE_SNIFF)
		return false;
	if (c->may_tunnel || c->unread.len > c->unread_at)
		serve_other(c);
	else
		end_silent(c);
	return true;
}

/* GnuTLS, Node and Windows look at a certificate only after the handshake, and then just hang up.
 */
void intercept_end(struct client *c, const char *reason, const char *why)
{
	if (!c->unlogged)
		return;
	if (c->guest.tls && c->guest.ended && clock_steady() - c->secured_at < REFUSAL_TIME) {
		log_session(
			c, "certificate_refused",
			"the guest hung up right after the handshake, as clients do that pin or "
			"lack the root");
		return;
	}
	transaction_begin_as(c, c->guest.tls ? KIND_TLS : KIND_TUNNEL);
	if (c->state->simulation && !c->guest.tls)
		c->transaction.kind = KIND_RAW;
	else if (access_passes(&c->transaction.decision))
		access_set(&c->transaction.decision, ACCESS_FAILED, reason, "%s", why);
	transaction_close(c);
}
