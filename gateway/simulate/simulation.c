#include "gateway/simulate/simulation.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "core/amount.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "evidence/sent_files.h"
#include "gateway/shared/arrivals.h"
#include "gateway/simulate/ntp.h"

static void tell_time(void *context, struct arrival *arrival)
{
	const struct simulation *s = context;
	uint8_t reply[NTP_SIZE];

	/* One that cannot be sent is one that the guest asks for again. */
	if (ntp_reply(cursor_of(arrival->datagram, amount_min(arrival->len, NTP_SIZE)),
		      clock_wall(), reply))
		(void)sendto(s->ntp, reply, sizeof(reply), 0, &arrival->peer.any,
			     arrival->peer.len);
}

static void on_time_request(void *context)
{
	struct simulation *s = context;

	arrivals_receive(s->state, s->ntp, tell_time, s);
}

static int map_files(struct site_files *files, int pack, struct err *e)
{
	struct stat st;

	if (fstat(pack, &st) < 0)
		return err_set(e, errno, "cannot read the simulation's files");
	if (!st.st_size)
		return 0;
	const void *bytes = mmap(NULL, (size_t)st.st_size, PROT_READ, MAP_PRIVATE, pack, 0);

	if (bytes == MAP_FAILED)
		return err_set(e, errno, "cannot map the simulation's files");
	site_files_index(files, cursor_of(bytes, (size_t)st.st_size));
	return 0;
}

struct simulation *simulation_open(struct gateway_state *state, int pack, int queue, int ntp,
				   struct err *e)
{
	struct simulation *s = mem_zeroed(1, sizeof(*s));

	*s = (struct simulation){ state, .queue = queue, .ntp = ntp,
				  .ntp_watch = { on_time_request, s } };
	if (loop_add(&state->loop, ntp, &s->ntp_watch, e) == 0 &&
	    map_files(&s->files, pack, e) == 0)
		return s;
	free(s);
	return NULL;
}

void simulation_switch_queue(struct simulation *s, int queue)
{
	io_close(&s->queue);
	s->queue = queue;
	map_free(&s->kept);
	s->state->usage->sent_bytes = s->state->usage->sent_files = 0;
}

/* What is under way counts too, so the cap also bounds the gateway's memory. */
void sent_item_add(struct simulation *s, struct sent_item *item, const void *bytes, size_t len)
{
	const uint64_t room = amount_minus(s->state->policy.gateway_settings.sent_cap,
					   s->state->usage->sent_bytes + s->held);
	const size_t taken = item->size == item->bytes.len ? amount_min(len, room) : 0;

	buffer_add(&item->bytes, bytes, taken);
	s->held += taken;
	item->size += len;
}

static bool enqueue(struct simulation *s, const struct buffer *bytes, const struct digest *hash)
{
	struct gateway_usage *usage = s->state->usage;

	if (map_find_text(&s->kept, hash->hex))
		return true;
	if (usage->sent_files == SENT_FILES_MAX || s->queue < 0 ||
	    bytes->len > amount_minus(usage->log_limit, usage->logged))
		return false;
	usage->sent_files++;
	usage->sent_bytes += bytes->len;
	usage->logged += bytes->len;
	if (io_write(s->queue, &(uint64_t){ bytes->len }, sizeof(uint64_t)) < 0 ||
	    io_write(s->queue, bytes->data, bytes->len) < 0) {
		/* Nothing could be found behind half an item. */
		io_close(&s->queue);
		usage->unlogged++;
		return false;
	}
	map_add_text(&s->kept, hash->hex, NULL);
	return true;
}

void sent_item_keep(struct simulation *s, struct sent_item *item, json_t *line)
{
	if (item->size) {
		const struct digest hash = digest_of(item->bytes.data, item->bytes.len);
		const bool kept = item->bytes.len && enqueue(s, &item->bytes, &hash);

		json_merge(line, json_build("{ss? so so}", "sha256", kept ? hash.hex : NULL, "size",
					    json_count(item->size), "kept",
					    json_count(kept ? item->bytes.len : 0)));
		s->held -= item->bytes.len;
	}
	buffer_free(&item->bytes);
	item->size = 0;
}
