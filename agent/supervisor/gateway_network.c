#include "agent/supervisor/gateway_network.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <sys/fsuid.h>
#include <unistd.h>

#include "agent/host/netns.h"
#include "agent/supervisor/gateway_check.h"
#include "core/socket_address.h"
#include "core/text.h"
#include "firewall/kernel/install.h"

/* nftables knows a socket by who made it, and the gateway could send anything from one of root's.
 */
static int make_socket_as(uid_t user, int family, int type)
{
	const uid_t own = (uid_t)setfsuid(user);
	const int fd = socket(family, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	/* It never fails, but says what was in force. */
	if ((uid_t)setfsuid(own) == user || fd < 0)
		return fd;
	close(fd);
	errno = EPERM;
	return -1;
}

/* A request comes by broadcast, and its answer must leave by the link that it came from. */
static int prepare_for_dhcp(int fd)
{
	static const int on = 1;

	if (setsockopt(fd, IPPROTO_IP, IP_PKTINFO, &on, sizeof(on)) < 0)
		return -1;
	return setsockopt(fd, SOL_SOCKET, SO_BROADCAST, &on, sizeof(on));
}

/* The host's default may pace its packets by a timer, which is wasted on the way to a tap. */
static int listen_for_guest(int fd)
{
	static const char unpaced[] = "reno";

	if (setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, unpaced, sizeof(unpaced) - 1) < 0)
		return -1;
	return listen(fd, SOMAXCONN);
}

static int open_socket(struct gateway_identity *identity, enum gateway_socket which, struct err *e)
{
	static const struct ip any = { IP_V4 };
	struct socket_address at =
		socket_address_of(which == SOCKET_DHCP ? &any : &identity->listen, 0);
	const bool is_stream = gateway_socket_is_stream(which);
	scoped_fd int fd = make_socket_as(identity->user, at.any.sa_family,
					  is_stream ? SOCK_STREAM : SOCK_DGRAM);

	if (fd < 0 || (which == SOCKET_DHCP && prepare_for_dhcp(fd) < 0) ||
	    bind(fd, &at.any, at.len) < 0 || getsockname(fd, &at.any, &at.len) < 0 ||
	    (is_stream && listen_for_guest(fd) < 0))
		return err_set(e, errno, "the gateway cannot listen on %s",
			       ip_format(&identity->listen).text);
	identity->ports[which] = socket_address_port(&at);
	return io_take(&fd);
}

int gateway_open_sockets(const struct policy *policy, struct gateway_identity *identity,
			 int fds[GATEWAY_SOCKETS], struct err *e)
{
	const int here = gateway_address_is_here(policy, e);

	if (here < 0)
		return -1;
	WITH_HOME_NETNS(!here);

	for (enum gateway_socket which = 0; which < GATEWAY_SOCKETS; which++) {
		if (gateway_needs_socket(policy, which) &&
		    (fds[which] = open_socket(identity, which, e)) < 0)
			return -1;
	}
	return 0;
}

int gateway_install_home_table(int *nft, const struct policy *policy,
			       const struct gateway_identity *identity, struct err *e)
{
	WITH_HOME_NETNS(true);
	scoped_ruleset struct ruleset ruleset = { .count = 1 };
	scoped_batch struct batch batch = { 0 };
	struct table_name name;

	TEXT_PUT(name.text, TABLE_PREFIX "gateway_%u", (unsigned int)identity->user);
	table_init(&ruleset.tables[0], FAMILY_INET, &name);
	compile_gateway(&ruleset.tables[0], policy, identity);
	if (*nft < 0 && (*nft = nft_open(e)) < 0)
		return -1;
	if (install_plan_fresh(&batch, *nft, &ruleset, TABLE_OWNED, e) < 0 ||
	    batch_commit(&batch, *nft, e) < 0)
		return err_wrap(e, "cannot install the gateway's rules");
	return 0;
}
