#include "agent/jobs/drivers/tap.h"

#include <errno.h>
#include <fcntl.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sys/ioctl.h>
#include <sys/utsname.h>

#include <linux/if_tun.h>

#include "capture/host/link.h"
#include "core/digest.h"
#include "core/mem.h"
#include "core/text.h"

#define scoped_links __attribute__((cleanup(links_close)))

/*
 * A bridge takes the lowest address among its ports. With the highest on every tap, it keeps its
 * own as jobs come and go, and so do the other guests' ARP caches.
 */
static const uint8_t tap_address[] = { 0xfe, 0xff, 0xff, 0xff, 0xff, 0xff };

struct job_nic job_nic_of(const struct slot *slot)
{
	scoped_free char *state = realpath(slot->spool->path, NULL);
	scoped_free char *place = text_format("%s %s", state ? state : "", slot->name);
	struct utsname host = { 0 };
	struct job_nic nic;

	uname(&host);
	scoped_free char *on_host = text_format("%s %s", host.nodename, place);
	const struct digest id = digest_of(on_host, strlen(on_host));

	TEXT_PUT(nic.link, "twj%.10s", digest_of(place, strlen(place)).hex);
	TEXT_PUT(nic.mac, "52:54:00:%.2s:%.2s:%.2s", id.hex, id.hex + 2, id.hex + 4);
	return nic;
}

int job_tap_open(const struct slot *slot, struct err *e)
{
	struct ifreq request = { .ifr_flags = IFF_TAP | IFF_NO_PI | IFF_VNET_HDR };
	scoped_fd int fd = open("/dev/net/tun", O_RDWR | O_CLOEXEC);

	TEXT_PUT(request.ifr_name, "%s", job_nic_of(slot).link);
	if (fd < 0 || ioctl(fd, TUNSETIFF, &request) < 0)
		return err_set(e, errno, "cannot open the tap %s", request.ifr_name);
	return io_take(&fd);
}

static int make_tap(const struct slot *slot, struct err *e)
{
	const struct job_nic nic = job_nic_of(slot);
	struct ifreq request = { .ifr_hwaddr.sa_family = ARPHRD_ETHER };
	scoped_fd int fd = job_tap_open(slot, e);

	if (fd < 0)
		return -1;
	memcpy(request.ifr_hwaddr.sa_data, tap_address, sizeof(tap_address));
	if (ioctl(fd, SIOCSIFHWADDR, &request) < 0 || ioctl(fd, TUNSETPERSIST, 1) < 0)
		return err_set(e, errno, "cannot make the tap %s", nic.link);
	return 0;
}

static int open_bridge(struct links *links, const char *name, struct link *bridge, struct err *e)
{
	const int found =
		links_open(links, NULL, NULL, e) < 0 ? -1 : links_query(links, 0, name, bridge, e);

	if (found == 0 || (found > 0 && (!text_equal(bridge->kind, "bridge") || !bridge->up)))
		return err_set(e, 0,
			       "there is no Linux bridge %s that is up; make it with 'ip link add "
			       "%s up type bridge'",
			       name, name);
	return found < 0 ? -1 : 0;
}

int job_bridge_check(const char *bridge, struct err *e)
{
	scoped_links struct links links = { 0 };
	struct link master;

	return open_bridge(&links, bridge, &master, e);
}

int job_tap_create(const struct slot *slot, const char *bridge, struct err *e)
{
	scoped_links struct links links = { 0 };
	struct link master, tap;

	if (open_bridge(&links, bridge, &master, e) < 0 || make_tap(slot, e) < 0)
		return -1;
	if (links_query(&links, 0, job_nic_of(slot).link, &tap, e) <= 0)
		return err_set(e, 0, "the tap %s has gone", job_nic_of(slot).link);
	return links_join(&links, &tap, &master, e);
}

int job_tap_remove(const struct slot *slot, struct err *e)
{
	scoped_links struct links links = { 0 };

	return links_open(&links, NULL, NULL, e) < 0
		       ? -1
		       : links_delete(&links, job_nic_of(slot).link, e);
}
