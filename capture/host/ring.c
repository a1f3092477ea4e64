#include "capture/host/ring.h"

#include <arpa/inet.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <sys/socket.h>

#include "capture/protocol.h"
#include "core/io.h"
#include "core/units.h"

/* How long the kernel keeps a block that is not full. It bounds the wait at the end of a run. */
#define BLOCK_TIMEOUT_MS 40

int ring_create(uint64_t size, struct err *e)
{
	const int version = TPACKET_V3;
	const unsigned int blocks = (unsigned int)(size / RING_BLOCK_SIZE);
	const struct tpacket_req3 request = {
		.tp_block_size = RING_BLOCK_SIZE,
		.tp_block_nr = blocks,
		.tp_frame_size = RING_BLOCK_SIZE,
		.tp_frame_nr = blocks,
		.tp_retire_blk_tov = BLOCK_TIMEOUT_MS,
	};
	scoped_fd int ring = socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0);

	if (ring < 0)
		return err_set(e, errno, "cannot open a packet socket");
	if (setsockopt(ring, SOL_PACKET, PACKET_VERSION, &version, sizeof(version)) < 0 ||
	    setsockopt(ring, SOL_PACKET, PACKET_RX_RING, &request, sizeof(request)) < 0)
		return err_set(e, errno, "cannot allocate a ring of %s (lower ring_size)",
			       units_format_size(size).text);
	return io_take(&ring);
}

static int attach(int ring, const struct sock_fprog *program, struct err *e)
{
	if (setsockopt(ring, SOL_SOCKET, SO_ATTACH_FILTER, program, sizeof(*program)) < 0)
		return err_set(e, errno, "the kernel refuses the capture filter");
	return 0;
}

/* The index of the link that it is bound to: 0 for none yet, and -1 if that has gone. */
static int find_link(int ring, int *index)
{
	struct sockaddr_ll address = { 0 };
	socklen_t len = sizeof(address);
	const int result = getsockname(ring, (struct sockaddr *)&address, &len);

	*index = address.sll_ifindex;
	return result;
}

static int bind_to(int ring, int link_index)
{
	const struct sockaddr_ll address = { .sll_family = AF_PACKET,
					     .sll_protocol = htons(ETH_P_ALL),
					     .sll_ifindex = link_index };

	return bind(ring, (const struct sockaddr *)&address, sizeof(address));
}

static int attach_filter(int ring, const struct filter *filter, struct err *e)
{
	return attach(ring, &(struct sock_fprog){ .len = filter->len, .filter = filter->code }, e);
}

int ring_prepare(int ring, const struct filter *filter, struct err *e)
{
	int old;

	if (find_link(ring, &old) < 0)
		return err_set(e, errno, "cannot inspect the ring");
	/* While the socket still sits on a link that was renamed away, it stays muted. */
	return old > 0 ? 0 : attach_filter(ring, filter, e);
}

bool ring_bind_if_free(int ring, int link_index)
{
	int old;

	return find_link(ring, &old) == 0 && old <= 0 && bind_to(ring, link_index) == 0;
}

int ring_bind(int ring, int link_index, const struct filter *filter, bool promiscuous,
	      struct err *e)
{
	const struct packet_mreq membership = { .mr_ifindex = link_index,
						.mr_type = PACKET_MR_PROMISC };

	if (ring_prepare(ring, filter, e) < 0)
		return -1;
	if (bind_to(ring, link_index) < 0)
		return err_set(e, errno, "cannot bind the ring");
	if (attach_filter(ring, filter, e) < 0)
		return -1;
	if (promiscuous && setsockopt(ring, SOL_PACKET, PACKET_ADD_MEMBERSHIP, &membership,
				      sizeof(membership)) < 0)
		return err_set(e, errno, "cannot make the link promiscuous");
	return 0;
}

int ring_mute(int ring, struct err *e)
{
	struct sock_filter nothing = BPF_STMT(BPF_RET | BPF_K, 0);

	return attach(ring, &(struct sock_fprog){ .len = 1, .filter = &nothing }, e);
}

int ring_count(int ring, struct ring_counts *counts, struct err *e)
{
	struct tpacket_stats_v3 stats;
	socklen_t len = sizeof(stats);

	if (getsockopt(ring, SOL_PACKET, PACKET_STATISTICS, &stats, &len) < 0)
		return err_set(e, errno, "cannot read the ring's counters");
	counts->delivered += stats.tp_packets - stats.tp_drops;
	counts->dropped += stats.tp_drops;
	return 0;
}
