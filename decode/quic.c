#include "decode/quic.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>

#include "core/mem.h"
#include "core/text.h"
#include "decode/tls.h"

#define VERSION_1 1U
#define VERSION_2 0x6b3343cfU
#define SECRET_SIZE 32
#define TAG_SIZE 16
#define SAMPLE_AT 4

enum frame_type {
	FRAME_PADDING,
	FRAME_PING,
	FRAME_ACK,
	FRAME_ACK_ECN,
	FRAME_CRYPTO = 6,
};

struct initial {
	uint32_t version;
	struct cursor connection_id;
	struct cursor header; /* up to the packet number */
	struct cursor sealed;
};

static uint64_t varint(struct cursor *c)
{
	const size_t len = (size_t)1 << (cursor_peek(*c, 0, 1) >> 6);

	return cursor_number(c, len) & (UINT64_MAX >> (66 - 8 * len));
}

bool quic_is_initial(struct cursor datagram)
{
	const uint64_t form = cursor_peek(datagram, 0, 1) & 0xb0;
	const uint64_t version = cursor_peek(datagram, 1, 4);

	return (version == VERSION_1 && form == 0x80) || (version == VERSION_2 && form == 0x90);
}

/* HKDF-Expand-Label, which takes one round for these lengths. */
static void expand(const uint8_t secret[SECRET_SIZE], const char *prefix, const char *label,
		   uint8_t *out, size_t len)
{
	char info[32] = { 0, (char)len };
	uint8_t block[SECRET_SIZE];

	text_put(info + 3, sizeof(info) - 3, "tls13 %s%s", prefix, label);

	const size_t label_len = strlen(info + 3);

	info[2] = (char)label_len;
	info[4 + label_len] = 1;
	mem_must(HMAC(EVP_sha256(), secret, SECRET_SIZE, (const uint8_t *)info, 5 + label_len,
		      block, NULL));
	memcpy(out, block, len);
}

static struct quic_keys derive(const struct initial *packet)
{
	static const char *const salts[] = {
		"\x38\x76\x2c\xf7\xf5\x59\x34\xb3\x4d\x17\x9a\xe6\xa4\xc8\x0c\xad\xcc\xbb\x7f\x0a",
		"\x0d\xed\xe3\xde\xf7\x00\xa6\xdb\x81\x93\x81\xbe\x6e\x26\x9d\xcb\xf9\xbd\x2e\xd9"
	};
	const bool second = packet->version == VERSION_2;
	const char *prefix = second ? "quicv2 " : "quic ";
	struct quic_keys keys = { packet->version };
	uint8_t secret[SECRET_SIZE];

	mem_must(HMAC(EVP_sha256(), salts[second], 20, packet->connection_id.at,
		      packet->connection_id.left, secret, NULL));
	expand(secret, "", "client in", secret, sizeof(secret));
	expand(secret, prefix, "key", keys.key, sizeof(keys.key));
	expand(secret, prefix, "iv", keys.iv, sizeof(keys.iv));
	expand(secret, prefix, "hp", keys.header, sizeof(keys.header));
	return keys;
}

/* bytes has room for the packet. Returns its frames, or a bad cursor if these are not its keys. */
static struct cursor unseal(const struct quic_keys *keys, const struct initial *packet,
			    uint8_t *bytes)
{
	EVP_CIPHER_CTX *cipher = mem_must(EVP_CIPHER_CTX_new());
	uint8_t *number = bytes + packet->header.left;
	uint8_t mask[32] = { 0 };
	uint8_t nonce[sizeof(keys->iv)];
	int len;

	memcpy(bytes, packet->header.at, packet->header.left);
	memcpy(number, packet->sealed.at, packet->sealed.left);

	bool good = EVP_EncryptInit_ex(cipher, EVP_aes_128_ecb(), NULL, keys->header, NULL) &&
		    EVP_EncryptUpdate(cipher, mask, &len, number + SAMPLE_AT, TAG_SIZE);

	bytes[0] ^= mask[0] & 15;

	const size_t number_len = (bytes[0] & 3U) + 1;
	uint8_t *frames = number + number_len;
	const size_t frames_len = packet->sealed.left - number_len - TAG_SIZE;

	memcpy(nonce, keys->iv, sizeof(nonce));
	for (size_t i = 0; i < number_len; i++) {
		number[i] ^= mask[1 + i];
		nonce[sizeof(nonce) - number_len + i] ^= number[i];
	}
	good = good && EVP_DecryptInit_ex(cipher, EVP_aes_128_gcm(), NULL, keys->key, nonce) &&
	       EVP_DecryptUpdate(cipher, NULL, &len, bytes, (int)(frames - bytes)) &&
	       EVP_DecryptUpdate(cipher, frames, &len, frames, (int)frames_len) &&
	       EVP_CIPHER_CTX_ctrl(cipher, EVP_CTRL_GCM_SET_TAG, TAG_SIZE, frames + frames_len) &&
	       EVP_DecryptFinal_ex(cipher, mask, &len) > 0;
	EVP_CIPHER_CTX_free(cipher);
	return good ? cursor_of(frames, frames_len) : (struct cursor){ .bad = true };
}

static void on_handshake(void *context, struct cursor bytes)
{
	struct quic *q = context;

	if (hello_state_of(&q->handshake) == HELLO_MORE)
		buffer_add(&q->handshake, bytes.at, bytes.left);
}

static void skip_acknowledgement(struct cursor *c, bool has_counts)
{
	varint(c);
	varint(c);
	for (uint64_t fields = 2 * varint(c) + (has_counts ? 4 : 1); fields && !c->bad; fields--)
		varint(c);
}

void quic_decode_frames(struct quic *q, struct cursor frames, const struct observer *o)
{
	for (uint64_t type = FRAME_PADDING;
	     frames.left && (type <= FRAME_ACK_ECN || type == FRAME_CRYPTO);) {
		type = varint(&frames);
		if (type == FRAME_ACK || type == FRAME_ACK_ECN)
			skip_acknowledgement(&frames, type == FRAME_ACK_ECN);
		if (type != FRAME_CRYPTO)
			continue;

		const uint64_t offset = varint(&frames);
		const uint64_t len = varint(&frames);

		o->decode_errors[DECODE_ERROR_LIMIT] += !reassembly_add(
			&q->reassembly, offset, cursor_take(&frames, len), on_handshake, q);
	}

	const enum hello_state state = hello_state_of(&q->handshake);

	if (state == HELLO_MORE)
		return;
	if (state == HELLO_WHOLE)
		hello_report(&q->handshake, true, o);
	else
		o->decode_errors[state == HELLO_TOO_LONG ? DECODE_ERROR_LIMIT
							 : DECODE_ERROR_UNDECODED]++;
	quic_free(q);
	q->done = true;
}

/* Later Initials name the server's id but keep the first keys. Others begin a new handshake. */
static void decode_packet(struct quic *q, const struct initial *packet, const struct observer *o)
{
	scoped_free uint8_t *bytes = mem_resize(NULL, 1, packet->header.left + packet->sealed.left);
	struct cursor frames = q->keys.version == packet->version ? unseal(&q->keys, packet, bytes)
								  : (struct cursor){ .bad = true };

	if (frames.bad) {
		const struct quic_keys keys = derive(packet);

		frames = unseal(&keys, packet, bytes);
		o->decode_errors[DECODE_ERROR_UNDECODED] += frames.bad && !q->done;
		if (frames.bad)
			return;
		o->decode_errors[DECODE_ERROR_HOLE] += q->handshake.len || q->reassembly.pieces;
		quic_free(q);
		q->keys = keys;
	}
	if (!q->done)
		quic_decode_frames(q, frames, o);
}

void quic_decode(struct quic *q, struct cursor datagram, const struct observer *o)
{
	while (quic_is_initial(datagram)) {
		struct initial packet = { .header = datagram };

		packet.version = (uint32_t)cursor_number(&datagram, 5);
		packet.connection_id = cursor_sized(&datagram, 1);
		cursor_sized(&datagram, 1);

		const uint64_t token_len = varint(&datagram);

		cursor_take(&datagram, token_len);

		const uint64_t len = varint(&datagram);

		packet.header.left -= datagram.left;
		packet.sealed = cursor_take(&datagram, len);
		if (packet.sealed.left < SAMPLE_AT + TAG_SIZE)
			o->decode_errors[DECODE_ERROR_UNDECODED]++;
		else
			decode_packet(q, &packet, o);
	}
}

void quic_free(struct quic *q)
{
	reassembly_free(&q->reassembly);
	buffer_free(&q->handshake);
	q->done = false;
}
