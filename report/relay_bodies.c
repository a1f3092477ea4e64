#include "report/relay_bodies.h"

#include <errno.h>
#include <inttypes.h>

#include "core/text.h"
#include "report/body_store.h"

/* More than the decoder follows at once. */
#define PARTS_MAX 200000

struct part {
	uint64_t size;
	bool has_draft;
	enum body_loss loss;
};

void relay_bodies_init(struct relay_bodies *b, const struct relay_link *verb)
{
	*b = (struct relay_bodies){ verb, -1, .parts = { sizeof(struct part), PARTS_MAX } };
}

static int open_draft(struct relay_bodies *b, uint64_t id, struct part *part)
{
	if (b->fd >= 0 && b->fd_id == id)
		return 0;
	io_close(&b->fd);
	b->fd_id = id;
	if (relay_send(b->verb, RELAY_DRAFT_OPEN, id, &b->fd) < 0)
		return -1;
	b->files += !part->has_draft;
	part->has_draft = true;
	return 0;
}

/* Has the verb keep it, or drop it if it is lost. */
static int end_draft(struct relay_bodies *b, uint64_t id, struct part *part, struct err *e)
{
	if (!part->has_draft)
		return 0;
	io_close(&b->fd);
	part->has_draft = false;

	const int answer =
		relay_send(b->verb, part->loss ? RELAY_DRAFT_DROP : RELAY_DRAFT_KEEP, id, NULL);

	if (answer < 0)
		return err_set(e, errno, "cannot finish a file");
	if (part->loss || answer == EEXIST) {
		b->files--;
		b->size -= part->size;
	}
	return 0;
}

static enum body_loss loss_with(const struct relay_bodies *b, const struct part *part, size_t len)
{
	if (part->size + len > BODY_SIZE_MAX)
		return BODY_TOO_LARGE;
	if (b->size + len > BODIES_SIZE_MAX || (!part->has_draft && b->files >= BODIES_MAX))
		return BODY_PAST_TOTAL;
	return BODY_KEPT;
}

int relay_bodies_add(struct relay_bodies *b, uint64_t id, const void *data, size_t len,
		     struct err *e)
{
	struct part *part = map_add(&b->parts, &id, sizeof(id), NULL);

	if (!part)
		return err_set(e, 0, "more than %d bodies are under way at once", PARTS_MAX);
	if (!part->loss)
		part->loss = loss_with(b, part, len);
	if (part->loss)
		return end_draft(b, id, part, e);
	if (open_draft(b, id, part) < 0 || io_write(b->fd, data, len) < 0)
		return err_set(e, errno, "cannot write a file");
	part->size += len;
	b->size += len;
	return 0;
}

int relay_bodies_end(struct relay_bodies *b, uint64_t id, bool whole, struct err *e)
{
	struct part *part = map_find(&b->parts, &id, sizeof(id));

	if (!part)
		return 0;
	if (!part->loss && !whole)
		part->loss = BODY_NOT_WHOLE;
	b->losses[part->loss]++;
	if (end_draft(b, id, part, e) < 0)
		return -1;
	map_remove(&b->parts, part);
	return 0;
}

static const char *bodies(uint64_t count)
{
	return text_agreeing(count, "body", "bodies");
}

void relay_bodies_list_losses(const struct relay_bodies *b, struct names *phrases)
{
	const uint64_t partial = b->losses[BODY_NOT_WHOLE];
	const uint64_t large = b->losses[BODY_TOO_LARGE];
	const uint64_t late = b->losses[BODY_PAST_TOTAL];

	if (partial)
		names_format(phrases, "%" PRIu64 " %s of which the capture has only a part",
			     partial, bodies(partial));
	if (large)
		names_format(phrases, "%" PRIu64 " %s over the limit of %s", large, bodies(large),
			     units_format_size(BODY_SIZE_MAX).text);
	if (late)
		names_format(phrases, "%" PRIu64 " %s past the limit of %d files and %s in all",
			     late, bodies(late), BODIES_MAX,
			     units_format_size(BODIES_SIZE_MAX).text);
}

void relay_bodies_free(struct relay_bodies *b)
{
	io_close(&b->fd);
	map_free(&b->parts);
}
