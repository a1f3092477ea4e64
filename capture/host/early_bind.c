#include "capture/host/early_bind.h"

#include <net/if.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>

#include "core/mem.h"
#include "core/text.h"

#define STACK_SIZE ((size_t)256 * 1024)

struct early_thread {
	pthread_t id;
	struct links links;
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
static void on_link(void *context, const struct link *link, bool removed)
{
	const struct early_thread *thread = context;

	if (removed || !link->ethernet ||
	    (!text_equal(link->kind, "tun") && !text_equal(link->kind, "veth")))
		return;
	for (uint32_t i = 0; i < SPEC_NICS_MAX; i++) {
		if (!(thread->awaited >> i & 1))
			continue;
		struct nic *nic = &thread->nics[i];

		if (text_equal(link->name, nic->spec.name) &&
		    ring_bind_if_free(nic->ring, link->index) && is_down(nic->ring, link->name))
			nic->bound_while_down = link->index;
	}
}

static void *listen_for_links(void *context)
{
	struct early_thread *thread = context;
	struct pollfd events[] = { { thread->stop, POLLIN }, { links_fd(&thread->links), POLLIN } };

	/* Events that were lost are the loop's to notice. */
	while (poll(events, ARRAY_LEN(events), -1) > 0 && !events[0].revents &&
	       links_read(&thread->links))
		continue;
	return NULL;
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
		links_open(&thread->links, on_link, thread, ERR_IGNORED) == 0 &&
		pthread_attr_setstacksize(&attributes, STACK_SIZE) == 0 &&
		pthread_attr_setaffinity_np(&attributes, sizeof(only), &only) == 0 &&
		pthread_attr_setinheritsched(&attributes, PTHREAD_EXPLICIT_SCHED) == 0 &&
		pthread_attr_setschedpolicy(&attributes, SCHED_FIFO) == 0 &&
		pthread_attr_setschedparam(&attributes, &(struct sched_param){ 1 }) == 0 &&
		pthread_create(&thread->id, &attributes, listen_for_links, thread) == 0;

	pthread_attr_destroy(&attributes);
	if (!started)
		links_close(&thread->links);
	return started;
}

static void start(struct early_bind *bind, struct nic *nics, uint32_t awaited)
{
	cpu_set_t allowed;

	bind->threads = mem_zeroed(EARLY_BIND_THREADS_MAX, sizeof(*bind->threads));
	bind->awaited = awaited;
	bind->stop = eventfd(0, EFD_CLOEXEC);
	if (bind->stop < 0 || sched_getaffinity(0, sizeof(allowed), &allowed) < 0)
		return;
	for (size_t cpu = 0; cpu < CPU_SETSIZE && bind->count < EARLY_BIND_THREADS_MAX; cpu++) {
		struct early_thread *thread = &bind->threads[bind->count];

		if (!CPU_ISSET(cpu, &allowed))
			continue;
		*thread = (struct early_thread){ .stop = bind->stop,
						 .nics = nics,
						 .awaited = awaited };
		if (!start_thread(thread, cpu))
			return;
		bind->count++;
	}
}

void early_bind_stop(struct early_bind *bind)
{
	cpu_set_t allowed;

	if (!bind->threads)
		return;
	eventfd_write(bind->stop, 1);
	const bool known = sched_getaffinity(0, sizeof(allowed), &allowed) == 0;

	for (struct early_thread *t = bind->threads; t < bind->threads + bind->count; t++) {
		/* Its own processor may be kept busy by a guest that also has real-time priority.
		 */
		if (known)
			pthread_setaffinity_np(t->id, sizeof(allowed), &allowed);
		pthread_join(t->id, NULL);
		links_close(&t->links);
	}
	io_close(&bind->stop);
	free(bind->threads);
	*bind = (struct early_bind){ 0 };
}

/* The next link of a borrowed name may be anybody's. */
static bool awaits_link(const struct nic *nic)
{
	return !nic_is_inline(nic) && !nic->link.index && !nic->retired &&
	       !guest_borrows_name(&nic->run->guest, nic->spec.name);
}

void early_bind_update(struct early_bind *bind, struct nic *nics, uint32_t count)
{
	uint32_t awaited = 0;

	for (uint32_t i = 0; i < count; i++)
		awaited |= (uint32_t)awaits_link(&nics[i]) << i;
	if (awaited == bind->awaited)
		return;
	early_bind_stop(bind);
	for (uint32_t i = 0; i < count; i++) {
		if (awaited >> i & 1 &&
		    ring_prepare(nics[i].ring, &nics[i].port_filter, ERR_IGNORED) < 0)
			return;
	}
	if (awaited)
		start(bind, nics, awaited);
}
