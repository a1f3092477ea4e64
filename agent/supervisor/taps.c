#include "agent/supervisor/taps.h"

#include "core/log.h"
#include "core/text.h"
#include "firewall/kernel/tc_xdp_check.h"

void taps_list(const struct inputs *inputs, struct names *taps)
{
	for (uint32_t i = 0; i < inputs->nic_count; i++) {
		if (!inputs->nics[i].released)
			names_add(taps, inputs->nics[i].spec.name);
	}
}

int taps_refuse_closed(const struct inputs *inputs, struct err *e)
{
	struct closed_note note;

	for (uint32_t i = 0; i < inputs->nic_count; i++) {
		if (closed_tap_read_note(&inputs->nics[i].link, &note))
			return err_set(e, 0,
				       "%s was closed when the run of %s ended; give a --policy, "
				       "or open it with 'tapwitness firewall remove %s'",
				       inputs->nics[i].spec.name, note.guest, note.guest);
	}
	return 0;
}

int taps_check_programs(const struct inputs *inputs, struct err *e)
{
	for (uint32_t i = 0; i < inputs->nic_count; i++) {
		const struct link *link = &inputs->nics[i].link;

		if (link->index && tc_xdp_check(link->index, link->name,
						inputs->nics[i].in_line.program.id, e) < 0)
			return -1;
	}
	return 0;
}

static void find_switch(void *found, const struct link *link, bool removed)
{
	*(bool *)found |= !removed && text_equal(link->kind, "openvswitch");
}

/* The tables that hold an absent tap closed on an older kernel see no Open vSwitch port. */
int taps_check_absent(const struct guest *guest, void *context, struct err *e)
{
	const struct inputs *inputs = context;
	bool has_switch = false;

	if (links_list(&inputs->links, find_switch, &has_switch, e) < 0)
		return -1;
	for (size_t i = 0; i < guest->nic_count && has_switch; i++) {
		const struct nic_spec *spec = &guest->nics[i].spec;
		struct link bridge;

		if (guest->nics[i].index || guest->nics[i].released ||
		    text_equal(spec->bridge, "none") ||
		    (spec->bridge[0] &&
		     links_query(&inputs->links, 0, spec->bridge, &bridge, e) > 0 &&
		     text_equal(bridge.kind, "bridge")))
			continue;
		return err_set(e, 0,
			       "%s does not exist yet, and this kernel cannot hold a future Open "
			       "vSwitch port closed; create it first, or if it is none, add "
			       "bridge=LINUX-BRIDGE or bridge=none to it",
			       spec->name);
	}
	return 0;
}

void taps_close_renamed(const struct tap_handles *handles, struct inputs *inputs)
{
	for (struct nic *nic = inputs->nics; nic < inputs->nics + inputs->nic_count; nic++) {
		const struct names renamed = { (char *[]){ nic->renamed.name }, 1 };
		struct err e;

		if (nic->renamed.index &&
		    closed_tap_close_all(handles, inputs->spec->name, &renamed, NULL, &e) < 0)
			log_error(&e);
		nic->renamed.index = 0;
	}
}
