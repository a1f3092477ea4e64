#include "decode/content.h"

#include "core/mem.h"
#include "core/text.h"

#define AT(offset, bytes, content)                                                                 \
	{                                                                                          \
		bytes, offset, sizeof(bytes) - 1, content                                          \
	}
#define KNOWN(bytes) AT(0, bytes, CONTENT_KNOWN)

static const struct {
	const char *bytes;
	uint16_t offset;
	uint16_t len;
	enum content content;
} signatures[] = {
	AT(0, "\177ELF", CONTENT_ELF),
	AT(0, "MZ", CONTENT_PE),
	AT(0, "\xcf\xfa\xed\xfe", CONTENT_MACH_O),
	AT(0, "\xce\xfa\xed\xfe", CONTENT_MACH_O),
	AT(0, "#!", CONTENT_SCRIPT),
	AT(0, "\xef\xbb\xbf#!", CONTENT_SCRIPT),
	/* Archives and packages: ar, gzip, xz, zstd, bzip2, lz4, zip, 7z, cab, tar, rpm, crx. */
	KNOWN("!<arch>\n"),
	KNOWN("\x1f\x8b\x08"),
	KNOWN("\3757zXZ"),
	KNOWN("\x28\xb5\x2f\xfd"),
	KNOWN("BZh"),
	KNOWN("\x04\x22\x4d\x18"),
	KNOWN("PK\3\4"),
	KNOWN("7z\xbc\xaf"),
	KNOWN("MSCF"),
	AT(257, "ustar", CONTENT_KNOWN),
	KNOWN("\xed\xab\xee\xdb"),
	KNOWN("Cr24"),
	/* Git's packs, indexes and loose objects. */
	KNOWN("PACK"),
	KNOWN("\377tOc"),
	KNOWN("x\x01"),
	KNOWN("x\x9c"),
	/* What pages show and play. */
	KNOWN("\x89PNG"),
	KNOWN("\xff\xd8\xff"),
	KNOWN("GIF8"),
	KNOWN("RIFF"),
	KNOWN("\0\0\1\0"),
	AT(4, "ftyp", CONTENT_KNOWN),
	KNOWN("\x1a\x45\xdf\xa3"),
	KNOWN("OggS"),
	KNOWN("ID3"),
	KNOWN("%PDF"),
	KNOWN("wOFF"),
	KNOWN("wOF2"),
	KNOWN("OTTO"),
	KNOWN("\0\1\0\0\0"),
	KNOWN("\0asm"),
	/* Certificates, and lists and answers about them. */
	KNOWN("\x30\x82"),
	KNOWN("\x30\x83"),
	AT(0, "\xff\xfe", CONTENT_UTF16),
	AT(0, "\xfe\xff", CONTENT_UTF16),
};

static bool has_at(struct cursor c, size_t offset, const char *bytes, size_t len)
{
	cursor_take(&c, offset);

	const struct cursor part = cursor_take(&c, len);

	return !part.bad && memcmp(part.at, bytes, len) == 0;
}

static bool all_are_in(struct cursor c, const char *allowed)
{
	while (c.left) {
		const uint8_t byte = cursor_u8(&c);

		if (!byte || !strchr(allowed, byte))
			return false;
	}
	return !c.bad;
}

static bool is_text(struct cursor c)
{
	while (c.left) {
		const uint8_t byte = cursor_u8(&c);

		if (byte < ' ' && (!byte || !strchr("\t\n\v\f\r\033", byte)))
			return false;
	}
	return true;
}

/* A signature or a key: a packet of that type, and after its length, version 4. */
static bool is_openpgp(struct cursor c)
{
	const uint64_t tag = cursor_peek(c, 0, 1);

	return ((tag & 0xfe) == 0x88 || (tag & 0xfe) == 0x98) &&
	       cursor_peek(c, 2 + (tag & 1), 1) == 4;
}

enum content content_of(struct cursor start)
{
	if (!start.left)
		return CONTENT_UNSEEN;

	const bool text = is_text(start);
	struct cursor rest = start;

	for (size_t i = 0; i < ARRAY_LEN(signatures); i++) {
		if (has_at(start, signatures[i].offset, signatures[i].bytes, signatures[i].len) &&
		    (!text || signatures[i].content == CONTENT_SCRIPT))
			return signatures[i].content;
	}
	if (text)
		return CONTENT_TEXT;
	/* Git's protocol puts four hex digits before each line. */
	if (all_are_in(cursor_take(&rest, 4), TEXT_HEX_DIGITS) || is_openpgp(start))
		return CONTENT_KNOWN;
	return CONTENT_OPAQUE;
}
