#include "report/read/segment_reader.h"

#include <byteswap.h>
#include <pcap/dlt.h>

#include "capture/pcapng_numbers.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/layout.h"
#include "evidence/unpack.h"

#define BLOCK_MAX ((size_t)272 * 1024)

struct segment_file {
	uint64_t number;
	uint32_t index; /* in the input */
};

static int compare_files(const void *left, const void *right)
{
	const struct segment_file *a = left;
	const struct segment_file *b = right;

	return COMPARE(a->number, b->number);
}

static const char *series_of(const struct input_reader *input, uint32_t nic)
{
	return json_get_text(json_array_get(json_object_get(input->manifest, "interfaces"), nic),
			     "series");
}

static struct segment_reader without_files(const struct input_reader *input, uint32_t nic,
					   struct names *damage)
{
	return (struct segment_reader){ input, damage, .block = mem_zeroed(1, BLOCK_MAX),
					.frame = { .link = DLT_EN10MB, .nic = nic } };
}

void segment_reader_init_earlier(struct segment_reader *s, const struct input_reader *input,
				 uint32_t nic, struct names *damage)
{
	scoped_free char *path = text_format(BUNDLE_EARLIER_FORMAT, series_of(input, nic));

	*s = without_files(input, nic, damage);
	for (uint32_t i = 0; i < input->files.count; i++) {
		if (text_equal(input->files.items[i], path))
			APPEND(s->files, s->count, (struct segment_file){ 0, i });
	}
}

void segment_reader_init(struct segment_reader *s, const struct input_reader *input, uint32_t nic,
			 struct names *damage)
{
	scoped_free char *start = text_format("network/%s.", series_of(input, nic));

	*s = without_files(input, nic, damage);
	for (uint32_t i = 0; i < input->files.count; i++) {
		const char *file = input->files.items[i];
		char *rest = NULL;
		const uint64_t number =
			text_starts(file, start) ? strtoull(file + strlen(start), &rest, 10) : 0;

		if (!rest || !text_equal(rest, BUNDLE_SEGMENT_SUFFIX))
			continue;
		APPEND(s->files, s->count, (struct segment_file){ number, i });
	}
	SORT(s->files, s->count, compare_files);
}

static uint32_t word(const struct segment_reader *s, struct cursor *c)
{
	uint32_t value = 0;

	cursor_copy(c, &value, sizeof(value));
	return s->swapped ? bswap_32(value) : value;
}

static uint16_t half(const struct segment_reader *s, struct cursor *c)
{
	uint16_t value = 0;

	cursor_copy(c, &value, sizeof(value));
	return s->swapped ? bswap_16(value) : value;
}

static bool read_packet(struct segment_reader *s, struct cursor body)
{
	struct captured *frame = &s->frame;

	word(s, &body);

	const uint64_t high = word(s, &body);
	const uint64_t time = high << 32 | word(s, &body);
	const uint32_t kept = word(s, &body);
	const uint32_t length = word(s, &body);

	frame->bytes = cursor_take(&body, kept);
	cursor_take(&body, (4 - kept % 4) % 4);

	/* The recorder writes the direction as the first option. */
	const bool has_flags = half(s, &body) == EPB_FLAGS && half(s, &body) == sizeof(uint32_t);

	frame->side = (word(s, &body) & 3) == FLAG_INBOUND ? SIDE_GUEST : SIDE_NETWORK;
	frame->length = length > kept ? length : kept;
	frame->mark.time = (int64_t)(time & (UINT64_MAX >> 2));
	frame->mark.file_frame += has_flags && !body.bad;
	return has_flags && !body.bad;
}

/* Returns 1 with a frame, 0 at the end of the file, and -1 at damage. */
static int next_in_file(struct segment_reader *s)
{
	FILE *stream = unpack_stream(s->in);

	for (;;) {
		const size_t got = fread(s->block, 1, BLOCK_MIN, stream);
		struct cursor head = cursor_of(s->block, got);
		const uint32_t type = word(s, &head);

		if (!got)
			return unpack_trouble(s->in) ? -1 : 0;
		if (type == BLOCK_SECTION)
			s->swapped = memcmp(s->block + 8, &(const uint32_t){ BYTE_ORDER_MAGIC },
					    sizeof(uint32_t)) != 0;

		const uint32_t len = word(s, &head);

		if (got < BLOCK_MIN || len < BLOCK_MIN || len > BLOCK_MAX ||
		    fread(s->block + BLOCK_MIN, 1, len - BLOCK_MIN, stream) != len - BLOCK_MIN)
			return -1;
		if (type == BLOCK_PACKET)
			return read_packet(s, cursor_of(s->block + 8, len - BLOCK_MIN)) ? 1 : -1;
	}
}

int segment_reader_advance(struct segment_reader *s, struct err *e)
{
	char *const *paths = s->input->files.items;
	struct mark *mark = &s->frame.mark;

	s->has_frame = false;
	while (!s->has_frame && (s->in || s->next < s->count)) {
		if (!s->in) {
			*mark = (struct mark){ .file = s->files[s->next++].index };
			s->in = unpack_open(s->input, paths[mark->file], UNPACK_SEGMENT, e);
			if (!s->in)
				return -1;
		}

		const int found = next_in_file(s);

		s->has_frame = found > 0;
		if (found < 0 && !(s->input->live && s->next == s->count))
			names_format(s->damage, DAMAGE_FORMAT, paths[mark->file],
				     (uint64_t)mark->file_frame,
				     unpack_trouble(s->in) ? unpack_trouble(s->in)
							   : "a block is damaged");
		if (found <= 0)
			unpack_close(&s->in);
	}
	return 0;
}

void segment_reader_free(struct segment_reader *reader)
{
	unpack_close(&reader->in);
	free(reader->files);
	free(reader->block);
}
