#include "agent/supervisor/hotplug.h"

#include "agent/supervisor/gateway_check.h"
#include <net/if.h>
#include <sys/ioctl.h>

#include "agent/host/saved_spec.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/text.h"

/* libvirt makes the tap at once. Any longer, and it could be a clone's with the same MAC. */
#define ANNOUNCEMENT_TIME (10 * SECOND)

static bool is_contained(const struct hotplug *h)
{
	return h->containment->state != CONTAINMENT_NONE;
}

static const struct nic *find_by_mac(const struct inputs *inputs, const struct mac *mac)
{
	for (const struct nic *nic = inputs->nics; nic < inputs->nics + inputs->nic_count; nic++) {
		if (nic->spec.has_mac && memcmp(&nic->spec.mac, mac, sizeof(*mac)) == 0)
			return nic;
	}
	return NULL;
}

/* libvirt gives a tap its guest's MAC with 0xfe for a first byte, or 0xfa if that is taken. */
static bool is_tap_for(const struct hotplug *h, const struct link *link, const struct mac *mac)
{
	const uint8_t first = mac->bytes[0] == 0xfe ? 0xfa : 0xfe;
	struct ifreq request = { 0 };

	TEXT_PUT(request.ifr_name, "%s", link->name);
	return text_equal(link->kind, "tun") &&
	       ioctl(links_fd(&h->links), SIOCGIFHWADDR, &request) == 0 &&
	       (uint8_t)request.ifr_hwaddr.sa_data[0] == first &&
	       memcmp(request.ifr_hwaddr.sa_data + 1, mac->bytes + 1, sizeof(mac->bytes) - 1) == 0;
}

static int add_nic(struct hotplug *h, const struct nic_spec *spec, struct err *e)
{
	struct containment *c = h->containment;
	char name[INTERFACE_NAME_SIZE];
	const struct names tap = { (char *[]){ name }, 1 };

	TEXT_PUT(name, "%s", spec->name);
	if (is_contained(h) && closed_tap_close_all(&c->handles, h->spec->name, &tap, NULL, e) < 0)
		return -1;
	if (h->ending)
		return err_set(e, 0, "the run is ending");
	if (inputs_add_nic(h->inputs, spec, e) < 0)
		return -1;
	gateway_process_add_nic(&c->gateway, spec);
	bundle_event(h->inputs->bundle, "nic_added", json_build("{ss}", "interface", spec->name));
	spec_remember_nic(h->spec, spec);
	return h->spec->saved_as ? saved_spec_write(h->spool, h->spec, e) : 0;
}

static void on_link(void *context, const struct link *link, bool removed)
{
	struct hotplug *h = context;
	struct err e;

	for (size_t i = 0; i < HOTPLUG_ANNOUNCED_MAX && !removed; i++) {
		struct announced_nic *nic = &h->announced[i];

		if (clock_steady() >= nic->until || !is_tap_for(h, link, &nic->spec.mac))
			continue;
		nic->until = 0;
		TEXT_PUT(nic->spec.name, "%s", link->name);
		/* A tap with a fixed name that comes back is followed like any other. */
		if (!inputs_find_nic(h->inputs, link->name) && add_nic(h, &nic->spec, &e) < 0)
			log_line("cannot take %s into the run: %s", link->name, e.text);
	}
}

/* A tap that is missed here is found in the guest's definition, and is a gap then. */
void hotplug_read_links(struct hotplug *h)
{
	if (h->links.events && !links_read(&h->links))
		bundle_event(h->inputs->bundle, "netlink_overrun", NULL);
}

static void on_links_ready(void *context)
{
	hotplug_read_links(context);
}

void hotplug_init(struct hotplug *h, struct spec *spec, const struct spool *spool,
		  struct inputs *inputs, struct containment *containment)
{
	*h = (struct hotplug){ spec,
			       spool,
			       inputs,
			       containment,
			       .watch = { on_links_ready, h },
			       .opened = inputs->nic_count };
}

static int listen_for_links(struct hotplug *h, struct err *e)
{
	if (h->links.events)
		return 0;
	if (links_open(&h->links, on_link, h, e) == 0 &&
	    loop_add(h->inputs->loop, links_fd(&h->links), &h->watch, e) == 0)
		return 0;
	hotplug_close(h);
	return -1;
}

static int check_nic(const struct hotplug *h, const struct nic_spec *nic, struct err *e)
{
	const struct policy *policy = &h->containment->current.policy;

	if (!is_contained(h))
		return 0;
	if (policy_has_gateway(policy) && gateway_check_nic(policy, nic, e) < 0)
		return -1;
	return compile_check_nic(policy, nic, e);
}

int hotplug_announce(struct hotplug *h, const char *interface, struct err *e)
{
	struct announced_nic *slot = NULL;
	struct nic_spec nic;
	uint32_t count = h->inputs->nic_count;

	if (nic_spec_parse(interface, &nic, e) < 0)
		return -1;
	const struct nic *earlier = find_by_mac(h->inputs, &nic.mac);

	/* A NIC that is plugged in again keeps its addresses, but not its segments' names. */
	if (earlier) {
		nic = earlier->spec;
		nic.repeats_mac = true;
	}
	for (size_t i = 0; i < HOTPLUG_ANNOUNCED_MAX; i++) {
		if (clock_steady() < h->announced[i].until)
			count++;
		else
			slot = &h->announced[i];
	}
	if (h->ending)
		return err_set(e, 0, "the run is ending");
	if (count >= SPEC_NICS_MAX)
		return err_set(e, 0, "a run has at most %d NICs, and unplugged ones count",
			       SPEC_NICS_MAX);
	if (!slot)
		return err_as(e, STATUS_LATER, "%d NICs are being added already; try again",
			      HOTPLUG_ANNOUNCED_MAX);
	if (check_nic(h, &nic, e) < 0 || listen_for_links(h, e) < 0)
		return -1;
	*slot = (struct announced_nic){ nic, clock_steady() + ANNOUNCEMENT_TIME };
	return 0;
}

/* Up in any case: libvirt may have set it so just before it was closed. */
static int open_tap(const struct tap_handles *handles, const struct nic *nic, struct err *e)
{
	struct link link;
	const int found = links_query(&handles->links, 0, nic->spec.name, &link, e);

	link.up = true;
	return found > 0 ? closed_tap_lift(handles, &link, e) : found;
}

/* A supervisor that is restarted must not take up a name that may be another guest's by then. */
static void forget_released(struct hotplug *h)
{
	struct err e;

	for (uint32_t i = 0; i < h->inputs->nic_count && h->spec->saved_as; i++) {
		const struct nic *nic = &h->inputs->nics[i];

		if (nic->released && spec_forget_nic(h->spec, nic->spec.name) &&
		    saved_spec_write(h->spool, h->spec, &e) < 0)
			log_error(&e);
	}
}

void hotplug_advance(struct hotplug *h, bool ending)
{
	const struct containment *c = h->containment;
	struct err e;

	h->ending = ending;
	forget_released(h);
	if (ending || c->state != CONTAINMENT_CURRENT)
		return;
	for (; h->opened < c->enforcer.guest.nic_count; h->opened++) {
		const struct nic *nic = &h->inputs->nics[h->opened];

		if (!nic->released && open_tap(&c->handles, nic, &e) < 0)
			log_error(&e);
	}
}

void hotplug_close(struct hotplug *h)
{
	links_close(&h->links);
}
