#include "gateway/dhcp/dhcp_server.h"

#include "core/json.h"
#include "core/ports.h"
#include "gateway/dhcp/dhcp_message.h"

#define MESSAGE_MAX 1500

static struct dhcp_server {
	struct gateway_state *state;
	int socket;
	struct watch watch;
} server;

/* A datagram, with the link that it came by or is to leave by. */
struct datagram {
	struct iovec bytes;
	struct msghdr message;
	_Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(struct in_pktinfo))];
};

static const struct gateway_lease *lease_for(const struct gateway_config *config,
					     const struct mac *client)
{
	const struct gateway_lease *any = NULL;

	for (const struct gateway_lease *l = config->leases;
	     l < config->leases + config->lease_count; l++) {
		if (l->has_mac && memcmp(&l->mac, client, sizeof(*client)) == 0)
			return l;
		any = l->has_mac ? any : l;
	}
	return any;
}

/* A client that has no address yet could not answer the ARP for one, so it gets a broadcast. */
static void send_reply(struct datagram *d, struct buffer *reply, const struct ip *to)
{
	static const struct ip everyone = { IP_V4, { 255, 255, 255, 255 } };
	struct socket_address peer = socket_address_of(to ? to : &everyone, PORT_DHCP_CLIENT);
	struct cmsghdr *note = CMSG_FIRSTHDR(&d->message);
	struct in_pktinfo link;

	if (!note)
		return;
	memcpy(&link, CMSG_DATA(note), sizeof(link));
	memcpy(&link.ipi_spec_dst, server.state->policy.gateway.bytes, sizeof(link.ipi_spec_dst));
	memcpy(CMSG_DATA(note), &link, sizeof(link));
	d->bytes = (struct iovec){ reply->data, reply->len };
	d->message.msg_name = &peer.any;
	d->message.msg_namelen = peer.len;
	/* One that cannot be sent is one that the guest asks for again. */
	(void)sendmsg(server.socket, &d->message, 0);
	d->message.msg_name = NULL;
}

static void log_lease(const struct dhcp_request *request, const struct gateway_lease *lease)
{
	static const struct access_decision decision = { ACCESS_ALLOWED, CLASS_NONE, "leased",
							 "dhcp = on" };

	access_log_write(&server.state->log, "dhcp",
			 json_build("{ss ss}", "mac", mac_format(&request->client, ':').text,
				    "address", ip_format(&lease->address).text),
			 &decision, false);
}

static void on_request(void *unused)
{
	static uint8_t bytes[MESSAGE_MAX];
	const struct gateway_state *state = server.state;
	struct datagram d = { { bytes, sizeof(bytes) },
			      { .msg_iov = &d.bytes,
				.msg_iovlen = 1,
				.msg_control = d.control,
				.msg_controllen = sizeof(d.control) } };
	const ssize_t len = recvmsg(server.socket, &d.message, 0);
	scoped_buffer struct buffer reply = { 0 };
	struct dhcp_request request;

	(void)unused;
	if (len < 0 || !policy_leases(&state->policy) ||
	    !dhcp_request_read(cursor_of(bytes, (size_t)len), &request))
		return;
	const struct gateway_lease *lease = lease_for(&state->config, &request.client);

	if (!lease)
		return;
	const enum dhcp_type type = dhcp_reply_write(&request, lease, &state->policy.gateway,
						     policy_is_transparent(&state->policy), &reply);

	if (type == DHCP_ACK)
		log_lease(&request, lease);
	if (type != DHCP_NOTHING)
		send_reply(&d, &reply,
			   type == DHCP_ACK && ip_equal(&request.current, &lease->address)
				   ? &lease->address
				   : NULL);
}

int dhcp_server_open(struct gateway_state *state, int socket, struct err *e)
{
	server = (struct dhcp_server){ state, socket, { on_request } };
	return loop_add(&state->loop, socket, &server.watch, e);
}
