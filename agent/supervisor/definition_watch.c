#include "agent/supervisor/definition_watch.h"

#include <net/if.h>

#include "agent/host/guest_liveness.h"
#include "agent/host/live_definition.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"

/* A little under two of the loop's ticks. */
#define READING_INTERVAL (450 * MILLISECOND)
#define LAST_READING_TIMEOUT SECOND
/* Proxmox moves the file away a few seconds before it ends a guest that has migrated. */
#define UNREAD_MAX (10 * SECOND)

struct reading {
	struct guest_description guest; /* only its paths */
	char *text;
	bool running;
};

/* In this order: what was read while the process still lived is no later change. */
static void read_definition(void *data)
{
	struct reading *reading = data;

	reading->text = live_definition_read(&reading->guest.live_definitions);
	reading->running = guest_has_process(&reading->guest);
}

static void reading_free(void *data)
{
	struct reading *reading = data;

	guest_free(&reading->guest);
	free(reading->text);
	free(reading);
}

static void start_reading(struct definition_watch *w)
{
	struct reading *reading = mem_zeroed(1, sizeof(*reading));

	for (size_t i = 0; i < w->guest->live_definitions.count; i++)
		names_add(&reading->guest.live_definitions, w->guest->live_definitions.items[i]);
	reading->guest.pid_file = text_copy(w->guest->pid_file);
	w->read_at = clock_steady();
	background_start(&w->reader, read_definition, reading);
}

void definition_watch_init(struct definition_watch *w, struct guest_description *guest,
			   const struct inputs *inputs, const struct tap_handles *handles)
{
	if (guest->live_definitions.count)
		*w = (struct definition_watch){ guest, inputs, handles, .noted_at = clock_wall(),
						.first_channels =
							handles ? 0 : guest->channel_count };
}

static void note_gaps(const struct definition_watch *w, enum gap_cause cause,
		      const struct names *nics, int64_t now)
{
	struct bundle *bundle = w->inputs->bundle;
	const int64_t from = w->noted_at > bundle->started ? w->noted_at : bundle->started;

	for (size_t i = 0; i < nics->count; i++)
		BUNDLE_GAP(bundle, cause, nics->items[i], from, now, 0, UNIT_FRAMES, true);
}

void definition_watch_describe(struct definition_watch *w)
{
	const int64_t now = clock_wall();

	if (!w->guest)
		return;
	note_gaps(w, GAP_NIC_WITHOUT_TAP, &w->tapless, now);
	note_gaps(w, GAP_LINK_NOT_RECORDED, &w->unrecorded, now);
	/* Otherwise it stays at the last reading, since when a NIC may have come unseen. */
	if (w->tapless.count || w->unrecorded.count)
		w->noted_at = now;
	json_put(w->inputs->bundle->manifest, "guest", guest_to_manifest(w->guest));
}

/* Among the first count of a guest's channels. Two devices can have one name. */
static size_t count_alike(const struct guest_description *guest, size_t count,
			  const struct guest_channel *channel)
{
	size_t alike = 0;

	for (size_t i = 0; i < count; i++)
		alike += text_equal(guest->channels[i].kind, channel->kind) &&
			 text_equal(guest->channels[i].device, channel->device);
	return alike;
}

static void follow_channels(struct definition_watch *w, const struct guest_description *found)
{
	struct guest_description *guest = w->guest;

	names_free(&w->tapless);
	for (size_t i = 0; i < found->channel_count; i++) {
		const struct guest_channel *channel = &found->channels[i];
		const size_t before = count_alike(found, i, channel);

		if (text_equal(channel->kind, CHANNEL_NIC_WITHOUT_TAP) &&
		    before >= count_alike(guest, w->first_channels, channel))
			names_add(&w->tapless, channel->device);
		if (before < count_alike(guest, guest->channel_count, channel))
			continue;
		guest_add_channel(guest, channel->kind, channel->device);
		log_line("%s was added to the running guest, and avoids its taps (%s)",
			 channel->device, channel->kind);
		bundle_event(w->inputs->bundle, "channel_added",
			     json_build("{ss so}", "kind", channel->kind, "device",
					json_text(channel->device)));
	}
}

/* The definition may still list a tap that has just gone. */
static bool is_accounted_for(const struct definition_watch *w, const char *link)
{
	const struct nic *nic = inputs_find_nic(w->inputs, link);

	return nic && (!nic->released || !if_nametoindex(link));
}

static void follow_links(struct definition_watch *w, const struct names *links)
{
	scoped_names struct names known = w->unrecorded;
	struct err e;

	w->unrecorded = (struct names){ 0 };
	for (size_t i = 0; i < links->count; i++) {
		const struct names link = { &links->items[i], 1 };

		if (is_accounted_for(w, links->items[i]))
			continue;
		names_add(&w->unrecorded, links->items[i]);
		if (names_has(&known, links->items[i]))
			continue;
		if (w->handles &&
		    closed_tap_close_all(w->handles, w->inputs->spec->name, &link, NULL, &e) < 0)
			log_error(&e);
		else
			inputs_log_stray(w->inputs, links->items[i]);
	}
}

static void compare(struct definition_watch *w, const struct reading *reading)
{
	scoped_live_definition struct live_definition found = { 0 };
	struct err e;

	if (live_definition_parse(&found, w->guest->hypervisor, reading->text,
				  reading->running ? NULL : w->text, &e) < 0) {
		log_line("cannot read the running guest's definition: %s", e.text);
		BUNDLE_GAP(w->inputs->bundle, GAP_LINK_EVENTS_LOST, "run", w->noted_at,
			   clock_wall(), 0, UNIT_FRAMES, true);
		return;
	}
	/* Once for the NICs that have gone, and once for those that have come. */
	definition_watch_describe(w);
	follow_channels(w, &found.guest);
	follow_links(w, &found.links);
	definition_watch_describe(w);
	/* Not after the end, when a rollback may have put a snapshot's tags in their place. */
	if (reading->running) {
		json_decref(w->guest->labels);
		w->guest->labels = json_incref(found.guest.labels);
	}
	w->backup_is_over |= reading->running && !found.locked_for_backup;
}

/* The first reading after the guest's end still counts, for a NIC that came at the last moment. */
static void take_reading(struct definition_watch *w, int64_t deadline)
{
	struct reading *reading = background_take(&w->reader, deadline);

	if (!reading)
		return;
	if (reading->text && (reading->running || w->was_running) &&
	    !(w->text && text_equal(w->text, reading->text))) {
		compare(w, reading);
		free(w->text);
		w->text = text_copy(reading->text);
	}
	if (reading->text && !w->tapless.count && !w->unrecorded.count)
		w->noted_at = clock_wall() - (clock_steady() - w->read_at);
	if (reading->text) {
		w->unread_since = 0;
	} else if (reading->running) {
		w->unread_since = w->unread_since ? w->unread_since : w->read_at;
		w->unread_until = clock_steady();
	}
	w->was_running = reading->running;
	reading_free(reading);
}

void definition_watch_advance(struct definition_watch *w)
{
	if (!w->guest)
		return;
	take_reading(w, 0);
	if (!w->reader.job && clock_steady() - w->read_at >= READING_INTERVAL)
		start_reading(w);
}

void definition_watch_note_unread(const struct definition_watch *w)
{
	const bool may_hang = w->reader.job && w->was_running;
	const int64_t since = w->unread_since ? w->unread_since : w->read_at;
	const int64_t until = may_hang ? clock_steady() : w->unread_until;
	const struct names run = { (char *[]){ (char[]){ "run" } }, 1 };

	if ((w->unread_since || may_hang) && until - since >= UNREAD_MAX) {
		log_line("the running guest's definition could not be read, so a new NIC may be "
			 "unseen");
		note_gaps(w, GAP_LINK_EVENTS_LOST, &run, clock_wall());
	}
}

void definition_watch_finish(struct definition_watch *w)
{
	const int64_t deadline = clock_steady() + LAST_READING_TIMEOUT;

	if (!w->guest)
		return;
	take_reading(w, deadline);
	if (!w->reader.job)
		start_reading(w);
	take_reading(w, deadline);
	definition_watch_note_unread(w);
}

void definition_watch_close(struct definition_watch *w)
{
	background_close(&w->reader, reading_free);
	free(w->text);
	names_free(&w->tapless);
	names_free(&w->unrecorded);
}
