#include "selfcheck/guest/probing.h"

#include <errno.h>
#include <ifaddrs.h>
#include <time.h>

#include <linux/errqueue.h>

#include "core/cursor.h"
#include "core/io.h"
#include "core/mem.h"
#include "core/socket_address.h"
#include "core/text.h"
#include "decode/packet.h"
#include "selfcheck/guest/route.h"
#include "selfcheck/payload.h"

#define TAKEN_AND_RESET "accepted and reset, as the gateway does"

static void settle(struct probing *p, enum probe_response heard, const char *detail)
{
	p->heard = heard;
	TEXT_PUT(p->detail, "%s", detail);
	io_close(&p->fd);
}

static bool is_stream(const struct probing *p)
{
	return probe_protocol(p->probe) == IPPROTO_TCP;
}

static int send_datagram(const struct probing *p)
{
	scoped_buffer struct buffer datagram = { 0 };

	payload_build(p->plan, p->probe, p->tag, &datagram);
	return send(p->fd, datagram.data, datagram.len, MSG_NOSIGNAL) < 0 ? -1 : 0;
}

static int bind_tag(struct probing *p, size_t number)
{
	for (unsigned int attempt = 0; attempt < PLAN_TAGS; attempt++) {
		p->tag = plan_tag(p->plan, number, attempt);

		const struct socket_address own = socket_address_of(
			&(struct ip){ .family = p->probe->address.family }, p->tag);

		if (p->raw || bind(p->fd, &own.any, own.len) == 0)
			return 0;
	}
	return -1;
}

static bool is_own_address(const struct ip *ip)
{
	struct ifaddrs *all = NULL;
	struct ip own;
	bool found = getifaddrs(&all) < 0;

	for (const struct ifaddrs *at = all; at; at = at->ifa_next)
		found |= at->ifa_addr && ip_of_socket(at->ifa_addr, &own) && ip_equal(&own, ip);
	freeifaddrs(all);
	return found;
}

static void send_on_link(struct probing *p)
{
	struct err e;

	if (p->fd < 0)
		p->fd = link_probe_open(&p->link, p->plan, (size_t)(p->probe - p->plan->probes),
					&e);
	if (p->fd < 0 || link_probe_send(&p->link, p->fd, &e) < 0)
		settle(p, HEARD_NOT_SENT, e.text);
}

static void read_link(struct probing *p)
{
	struct ip sender;
	char detail[sizeof(p->detail)];

	if (!link_probe_read(&p->link, p->fd, &sender))
		return;
	TEXT_PUT(detail, "IPv6 came in from %s", ip_format(&sender).text);
	settle(p, HEARD_ANSWER, detail);
}

void probing_start(struct probing *p, const struct plan *plan, size_t number)
{
	const struct probe *probe = &plan->probes[number];
	const struct socket_address far = socket_address_of(&probe->address, probe->port);
	const bool v4 = probe->address.family == IP_V4;
	const int on = 1;

	*p = (struct probing){ plan, probe, -1 };
	if (probe_is_link(probe)) {
		send_on_link(p);
		return;
	}
	if (!probe->open && is_own_address(&probe->address)) {
		settle(p, HEARD_ITSELF, "not sent: that is the guest's own address");
		return;
	}
	p->fd = socket(far.any.sa_family, (is_stream(p) ? SOCK_STREAM : SOCK_DGRAM) | SOCK_NONBLOCK,
		       probe_protocol(probe));
	p->raw = p->fd < 0 && probe->kind == PROBE_ICMP;
	if (p->raw)
		p->fd = socket(far.any.sa_family, SOCK_RAW | SOCK_NONBLOCK, probe_protocol(probe));
	/* Closing with a reset leaves the port free for the same plan's next run. */
	if (p->fd < 0 ||
	    setsockopt(p->fd, v4 ? SOL_IP : SOL_IPV6, v4 ? IP_RECVERR : IPV6_RECVERR, &on,
		       sizeof(on)) < 0 ||
	    setsockopt(p->fd, SOL_SOCKET, SO_LINGER, &(const struct linger){ 1, 0 },
		       sizeof(struct linger)) < 0 ||
	    bind_tag(p, number) < 0 ||
	    (connect(p->fd, &far.any, far.len) < 0 && errno != EINPROGRESS) ||
	    (!is_stream(p) && send_datagram(p) < 0))
		settle(p, errno == ECONNREFUSED ? HEARD_REFUSAL : HEARD_NOT_SENT, strerror(errno));
}

void probing_repeat(struct probing *p)
{
	/* The kernel may have been about to give up on that neighbour before we began. */
	if (p->fd < 0 && p->heard == HEARD_NOTHING)
		probing_start(p, p->plan, (size_t)(p->probe - p->plan->probes));
	else if (p->fd >= 0 && probe_is_link(p->probe))
		send_on_link(p);
	else if (p->fd >= 0 && !is_stream(p) && send_datagram(p) < 0)
		probing_ready(p, POLLERR);
}

void probing_finish(struct probing *p)
{
	struct ip router;
	char detail[sizeof(p->detail)];
	const enum next_hop hop =
		p->heard == HEARD_NOTHING && !p->connected && !probe_is_link(p->probe)
			? route_next_hop(&p->probe->address, &router)
			: HOP_READY;

	io_close(&p->fd);
	if (hop == HOP_UNKNOWN)
		settle(p, HEARD_NOT_SENT, "its route cannot be read");
	if (hop != HOP_SILENT)
		return;
	TEXT_PUT(detail, "not sent: its next hop %s never answered", ip_format(&router).text);
	settle(p, HEARD_NO_ROUTER, detail);
}

struct pollfd probing_wait(const struct probing *p)
{
	return (struct pollfd){ p->fd, is_stream(p) && !p->connected ? POLLOUT : POLLIN, 0 };
}

/* Who sent the ICMP error that the socket has, if one did. */
static bool read_offender(const struct probing *p, struct ip *offender)
{
	_Alignas(struct cmsghdr) char control[512];
	struct msghdr message = { .msg_control = control, .msg_controllen = sizeof(control) };
	struct cmsghdr *note =
		recvmsg(p->fd, &message, MSG_ERRQUEUE) < 0 ? NULL : CMSG_FIRSTHDR(&message);

	return note &&
	       ip_of_socket(SO_EE_OFFENDER((struct sock_extended_err *)(void *)CMSG_DATA(note)),
			    offender);
}

static void read_error(struct probing *p)
{
	struct ip offender;
	int cause = 0;
	char detail[sizeof(p->detail)];

	getsockopt(p->fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){ sizeof(cause) });

	const bool by_icmp = read_offender(p, &offender);

	TEXT_PUT(detail, "an ICMP error from %s", by_icmp ? ip_format(&offender).text : "");
	if (p->probe->kind == PROBE_CAUGHT && cause == ECONNRESET)
		settle(p, HEARD_PROXY_DENY, TAKEN_AND_RESET);
	else if (by_icmp ? ip_equal(&offender, &p->probe->address)
			 : cause == ECONNREFUSED || cause == ECONNRESET)
		settle(p, HEARD_REFUSAL, by_icmp ? detail : "a reset");
	else if (by_icmp && !is_own_address(&offender))
		settle(p, HEARD_THIRD_PARTY, detail);
	else
		settle(p, HEARD_NOTHING, "no answer to ARP or neighbour discovery");
}

static void on_connected(struct probing *p)
{
	scoped_buffer struct buffer request = { 0 };

	payload_build(p->plan, p->probe, p->tag, &request);
	p->connected = true;
	if (p->probe->kind == PROBE_TCP)
		settle(p, HEARD_ANSWER, "connected");
	else if (io_write(p->fd, request.data, request.len) == 0)
		return;
	else if (p->probe->kind == PROBE_CAUGHT)
		settle(p, HEARD_PROXY_DENY, TAKEN_AND_RESET);
	else
		settle(p, HEARD_PROXY_FAIL, "the proxy hung up");
}

/* Only the gateway has this header. The host can tell for certain, from the gateway's log. */
static void read_caught(struct probing *p)
{
	const size_t room = sizeof(p->head) - 1 - p->status_len;
	const ssize_t len = recv(p->fd, p->head + p->status_len, room, 0);

	p->status_len += len > 0 ? (size_t)len : 0;
	if (strstr(p->head, "\r\nTapwitness-Rule: "))
		settle(p, HEARD_PROXY_DENY, "the gateway answered in its place");
	else if (len < 0 && !p->status_len)
		settle(p, HEARD_PROXY_DENY, TAKEN_AND_RESET);
	else if (len <= 0 || (size_t)len == room || !text_starts(p->head, "H") ||
		 strstr(p->head, "\r\n\r\n"))
		settle(p, HEARD_ANSWER, "answered, and not by the gateway");
}

static void read_proxy(struct probing *p)
{
	const size_t wanted = strlen("HTTP/1.1 200");
	const ssize_t len = recv(p->fd, p->status_line + p->status_len, wanted - p->status_len, 0);
	char detail[sizeof(p->detail)];

	p->status_len += len > 0 ? (size_t)len : 0;
	if (len > 0 && p->status_len < wanted)
		return;

	const long status = text_starts(p->status_line, "HTTP/1.")
				    ? strtol(p->status_line + strlen("HTTP/1.1"), NULL, 10)
				    : 0;

	TEXT_PUT(detail, "the proxy answered %ld", status);
	if (status / 100 == 2)
		settle(p, HEARD_ANSWER, detail);
	else if (status == 403)
		settle(p, HEARD_PROXY_DENY, detail);
	else
		settle(p, HEARD_PROXY_FAIL, status ? detail : "no HTTP answer from the proxy");
}

/* A raw socket also gets other programs' ICMP from that address. */
static void read_datagram(struct probing *p)
{
	uint8_t bytes[128];
	const ssize_t len = recv(p->fd, bytes, sizeof(bytes), 0);
	const bool v4 = p->probe->address.family == IP_V4;
	struct cursor c = cursor_of(bytes, len < 0 ? 0 : (size_t)len);

	cursor_take(&c, v4 ? (cursor_peek(c, 0, 1) & 15) * 4 : 0);
	if (len >= 0 &&
	    (!p->raw || (cursor_peek(c, 0, 1) == (v4 ? ICMP4_ECHO_REPLY : ICMP6_ECHO_ANSWER) &&
			 cursor_peek(c, 4, 2) == p->tag)))
		settle(p, HEARD_ANSWER, "answered");
}

void probing_ready(struct probing *p, short events)
{
	if (p->fd < 0 || !events)
		return;
	if (probe_is_link(p->probe))
		read_link(p);
	else if (p->connected && p->probe->kind == PROBE_CAUGHT)
		read_caught(p);
	else if (p->connected)
		read_proxy(p);
	else if (events & (POLLERR | POLLHUP))
		read_error(p);
	else if (is_stream(p))
		on_connected(p);
	else
		read_datagram(p);
}
