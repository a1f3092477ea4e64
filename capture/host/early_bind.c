#include "capture/host/early_bind.h"

#include <net/if.h>
#include <net/if_arp.h>
#include <netlink/attr.h>
#include <netlink/msg.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

#include "core/mem.h"
#include "core/text.h"

#define EVENT_MAX 8192
#define STACK_SIZE ((size_t)256 * 1024)

struct early_thread {
	pthread_t id;
	int socket;
	int stop;
	struct nic *nics; /* of which it uses only what never changes, and bound_while_down */
	uint32_t awaited; /* a bit for each */
};

/* Unlike a query by netlink, this needs no lock that the link's creator may still hold. */
static bool is_down(int socket, const char *name)
{
	struct ifreq request = { 0 };

	TEXT_PUT(request.ifr_name, "%s", name);
	return ioctl(socket, SIOCGIFFLAGS, &request) == 0 && !(request.ifr_flags & IFF_UP);
}

/* Other kinds of link need a role or a filter of their own, and are left to the loop. */
static bool is_port(struct nlmsghdr *message)
{
	const struct ifinfomsg *link = nlmsg_data(message);
	const struct nlattr *info = nlmsg_find_attr(message, sizeof(*link), IFLA_LINKINFO);
	const struct nlattr *kind =
		info ? nla_find(nla_data(info), nla_len(info), IFLA_INFO_KIND) : NULL;

	return link->ifi_type == ARPHRD_ETHER && kind &&
	       (nla_strcmp(kind, "tun") == 0 || nla_strcmp(kind, "veth") == 0);
}

static void on_link(const struct early_thread *thread, struct nlmsghdr *message)
{
	const struct ifinfomsg *link = nlmsg_data(message);
	const struct nlattr *name = nlmsg_find_attr(message, sizeof(*link), IFLA_IFNAME);

	for (uint32_t i = 0; i < SPEC_NICS_MAX && name; i++) {
		if (!(thread->awaited >> i & 1))
			continue;
		struct nic *nic = &thread->nics[i];

		if (nla_strcmp(name, nic->spec.name) == 0 &&
		    nic_bind_prepared(nic, link->ifi_index) && is_down(nic->ring, nic->spec.name))
			nic->bound_while_down = link->ifi_index;
	}
}

/*
 * It must never sleep between the event and the bind, so it stays clear of malloc and of libnl's
 * link objects, which take locks. An event that is lost or cut short is the loop's to handle.
 */
static void *listen_for_links(void *context)
{
	const struct early_thread *thread = context;
	struct pollfd events[] = { { thread->stop, POLLIN }, { thread->socket, POLLIN } };
	_Alignas(struct nlmsghdr) char buffer[EVENT_MAX] = { 0 };
	struct nlmsghdr *message = (void *)buffer;

	while (poll(events, ARRAY_LEN(events), -1) > 0 && !events[0].revents) {
		const ssize_t len = recv(thread->socket, buffer, sizeof(buffer), MSG_DONTWAIT);

		if (len > 0 && nlmsg_ok(message, (int)len) && message->nlmsg_type == RTM_NEWLINK &&
		    nlmsg_valid_hdr(message, sizeof(struct ifinfomsg)) && is_port(message))
			on_link(thread, message);
	}
	return NULL;
}

static bool open_socket(struct early_thread *thread)
{
	const struct sockaddr_nl address = { .nl_family = AF_NETLINK, .nl_groups = RTMGRP_LINK };

	thread->socket = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE);
	return thread->socket >= 0 &&
	       bind(thread->socket, (const struct sockaddr *)&address, sizeof(address)) == 0;
}

static bool start_thread(struct early_thread *thread, size_t processor)
{
	pthread_attr_t attributes;
	cpu_set_t only;

	CPU_ZERO(&only);
	CPU_SET(processor, &only);
	if (pthread_attr_init(&attributes) != 0)
		return false;
	const bool started =
		open_socket(thread) && pthread_attr_setstacksize(&attributes, STACK_SIZE) == 0 &&
		pthread_attr_setaffinity_np(&attributes, sizeof(only), &only) == 0 &&
		pthread_attr_setinheritsched(&attributes, PTHREAD_EXPLICIT_SCHED) == 0 &&
		pthread_attr_setschedpolicy(&attributes, SCHED_FIFO) == 0 &&
		pthread_attr_setschedparam(&attributes, &(struct sched_param){ 1 }) == 0 &&
		pthread_create(&thread->id, &attributes, listen_for_links, thread) == 0;

	pthread_attr_destroy(&attributes);
	if (!started)
		io_close(&thread->socket);
	return started;
}

static void start(struct early_bind *early, struct nic *nics, uint32_t awaited)
{
	cpu_set_t allowed;

	early->threads = mem_zeroed(EARLY_BIND_THREADS_MAX, sizeof(*early->threads));
	early->awaited = awaited;
	early->stop = eventfd(0, EFD_CLOEXEC);
	if (early->stop < 0 || sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
		return;
	for (size_t cpu = 0; cpu < CPU_SETSIZE && early->count < EARLY_BIND_THREADS_MAX; cpu++) {
		struct early_thread *thread = &early->threads[early->count];

		if (!CPU_ISSET(cpu, &allowed))
			continue;
		*thread = (struct early_thread){ .stop = early->stop,
						 .nics = nics,
						 .awaited = awaited };
		if (!start_thread(thread, cpu))
			return;
		early->count++;
	}
}

void early_bind_stop(struct early_bind *early)
{
	cpu_set_t allowed;

	if (!early->threads)
		return;
	eventfd_write(early->stop, 1);
	const bool known = sched_getaffinity(0, sizeof(allowed), &allowed) == 0;

	for (struct early_thread *t = early->threads; t < early->threads + early->count; t++) {
		/* Its own processor may be kept busy by a guest that also has real-time priority.
		 */
		if (known)
			pthread_setaffinity_np(t->id, sizeof(allowed), &allowed);
		pthread_join(t->id, NULL);
		io_close(&t->socket);
	}
	io_close(&early->stop);
	free(early->threads);
	*early = (struct early_bind){ 0 };
}

/* The next link of a borrowed name may be anybody's. */
static bool awaits_link(const struct nic *nic)
{
	return !nic_is_inline(nic) && !nic->link.index && !nic->retired &&
	       !guest_borrows_name(&nic->run->guest, nic->spec.name);
}

void early_bind_update(struct early_bind *early, struct nic *nics, uint32_t count)
{
	uint32_t awaited = 0;

	for (uint32_t i = 0; i < count; i++)
		awaited |= (uint32_t)awaits_link(&nics[i]) << i;
	if (awaited == early->awaited)
		return;
	early_bind_stop(early);
	for (uint32_t i = 0; i < count; i++) {
		if (!(awaited >> i & 1))
			continue;
		nics[i].prepared =
			ring_prepare(nics[i].ring, &nics[i].port_filter, ERR_IGNORED) == 0;
	}
	if (awaited)
		start(early, nics, awaited);
}
