#include "capture/inline/egress_link.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <sys/ioctl.h>

#include <linux/if_tun.h>

#include "capture/inline/tc.h"
#include "core/io.h"

/* With an index of 0, the kernel chooses one. */
static int create(struct egress_link *link, int index, struct err *e)
{
	struct ifreq request = { .ifr_name = "tapwitness%d", .ifr_flags = IFF_TAP | IFF_NO_PI };
	scoped_fd int fd = open("/dev/net/tun", O_RDONLY | O_CLOEXEC);

	if (fd < 0)
		return err_set(e, errno, "cannot open /dev/net/tun");
	if ((index && ioctl(fd, TUNSETIFINDEX, &index) < 0) || ioctl(fd, TUNSETIFF, &request) < 0 ||
	    (index = (int)if_nametoindex(request.ifr_name)) == 0)
		return err_set(e, errno, "cannot create a link for the frames to the guest");
	egress_link_close(link);
	*link = (struct egress_link){ index, io_take(&fd) };
	return 0;
}

int egress_link_open(struct egress_link *link, struct err *e)
{
	*link = (struct egress_link){ 0 };
	return create(link, 0, e);
}

void egress_link_close(struct egress_link *link)
{
	if (link->index)
		io_close(&link->fd);
	link->index = 0;
}

static struct tc_place place_of(const struct egress_link *link, uint32_t nic)
{
	return (struct tc_place){ link->index, TC_EGRESS, nic + 1 };
}

int egress_link_attach(struct egress_link *link, const struct inline_program *program, uint32_t nic,
		       struct err *e)
{
	const struct tc_place place = place_of(link, nic);
	char name[IF_NAMESIZE];

	if (egress_link_is_attached(link, program, nic))
		return 0;
	if (!if_indextoname((unsigned int)link->index, name) && create(link, link->index, e) < 0)
		return -1;
	/* A hot-plug that failed may have left its program in this place. */
	if (tc_add_qdisc(&place, e) < 0 || tc_detach(&place, e) < 0)
		return -1;
	return tc_attach(&place, program, e);
}

bool egress_link_is_attached(const struct egress_link *link, const struct inline_program *program,
			     uint32_t nic)
{
	const struct tc_place place = place_of(link, nic);

	return tc_attached_id(&place) == program->id;
}
