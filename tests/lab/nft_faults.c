/*
 * Preloaded into a supervisor, so that nftables misbehaves while a file is in $NFT_FAULTS:
 *
 *   hold    a batch waits, as it does behind another process's; the file "held" says that one has
 *   refuse  a batch that starts by deleting a guest's flows fails
 */
#include <errno.h>
#include <fcntl.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netlink.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static bool opens(const char *name, int flags)
{
	char path[256];

	(void)snprintf(path, sizeof(path), "%s/%s", getenv("NFT_FAULTS"), name);
	const int fd = open(path, flags | O_CLOEXEC, 0600);

	return fd >= 0 && close(fd) == 0;
}

static bool deletes_flows(const struct nlmsghdr *begin)
{
	const struct nlmsghdr *first =
		(const void *)((const char *)begin + NLMSG_ALIGN(begin->nlmsg_len));

	return NFNL_MSG_TYPE(first->nlmsg_type) == NFT_MSG_DELSETELEM &&
	       memmem(first, first->nlmsg_len, "out_tcp4", strlen("out_tcp4"));
}

ssize_t send(int fd, const void *buf, size_t n, int flags)
{
	const struct nlmsghdr *begin = buf;
	int protocol = 0;
	socklen_t size = sizeof(protocol);

	if (getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) < 0 ||
	    protocol != NETLINK_NETFILTER || begin->nlmsg_type != NFNL_MSG_BATCH_BEGIN)
		return sendto(fd, buf, n, flags, NULL, 0);
	while (opens("hold", O_RDONLY) && opens("held", O_WRONLY | O_CREAT))
		usleep(10000);
	if (deletes_flows(begin) && opens("refuse", O_RDONLY)) {
		errno = ENOMEM;
		return -1;
	}
	return sendto(fd, buf, n, flags, NULL, 0);
}
