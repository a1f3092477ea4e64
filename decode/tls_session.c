#include "decode/tls_session.h"

#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>

#include "core/mem.h"

#define HEADER_SIZE 5
#define TAG_SIZE 16
#define KEY_MAX 32
#define RECORD_MAX (16384 + 2048)
#define CIPHER_STATE_SIZE 1024
/* TLS 1.3's handshake is under other keys, and is known by the records that ours do not open. */
#define HANDSHAKE_RECORDS_MAX 16
#define SERVER_HELLO 2
/* The message's type and length, which one byte follows. */
#define KEY_UPDATE 0x18000001

enum record_type {
	RECORD_CHANGE_CIPHER = 20,
	RECORD_HANDSHAKE = 22,
	RECORD_DATA = 23,
};

struct tls_suite {
	uint16_t id;
	bool is_tls13;
	const EVP_CIPHER *(*cipher)(void);
	const EVP_MD *(*digest)(void);
	size_t iv_size; /* the rest of a nonce is in each record */
};

static const struct tls_suite suites[] = {
	{ 0x1301, true, EVP_aes_128_gcm, EVP_sha256, TLS_NONCE_SIZE },
	{ 0x1302, true, EVP_aes_256_gcm, EVP_sha384, TLS_NONCE_SIZE },
	{ 0x1303, true, EVP_chacha20_poly1305, EVP_sha256, TLS_NONCE_SIZE },
	{ 0xc02b, false, EVP_aes_128_gcm, EVP_sha256, 4 },
	{ 0xc02c, false, EVP_aes_256_gcm, EVP_sha384, 4 },
	{ 0xcca9, false, EVP_chacha20_poly1305, EVP_sha256, TLS_NONCE_SIZE },
};

struct delivery {
	struct tls_session *session;
	enum tls_sender sender;
};

static OSSL_PARAM bytes_param(const char *key, void *bytes, size_t len)
{
	return OSSL_PARAM_construct_octet_string(key, bytes, len);
}

/* The first of params is left for the digest. */
static void derive(struct tls_session *s, const char *function, OSSL_PARAM *params, uint8_t *out,
		   size_t len)
{
	EVP_KDF *kdf = mem_must(EVP_KDF_fetch(NULL, function, NULL));
	EVP_KDF_CTX *context = mem_must(EVP_KDF_CTX_new(kdf));
	char digest[] = "SHA256";

	if (s->suite->digest == EVP_sha384)
		memcpy(digest, "SHA384", sizeof(digest));
	params[0] = OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, digest, 0);
	s->lost |= EVP_KDF_derive(context, out, len, params) != 1;
	EVP_KDF_CTX_free(context);
	EVP_KDF_free(kdf);
}

static size_t secret_size(const struct tls_session *s)
{
	return (size_t)EVP_MD_get_size(s->suite->digest());
}

/* RFC 8446, 7.1. */
static void expand_label(struct tls_session *s, enum tls_sender sender, const char *label,
			 uint8_t *out, size_t len)
{
	scoped_buffer struct buffer info = { 0 };
	int mode = EVP_KDF_HKDF_MODE_EXPAND_ONLY;

	buffer_add(
		&info,
		(const uint8_t[]){ 0, (uint8_t)len, (uint8_t)(strlen("tls13 ") + strlen(label)) },
		3);
	buffer_format(&info, "tls13 %s", label);
	buffer_add(&info, "", 1);
	OSSL_PARAM params[] = {
		OSSL_PARAM_END, OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &mode),
		bytes_param(OSSL_KDF_PARAM_KEY, s->secrets.of[sender], secret_size(s)),
		bytes_param(OSSL_KDF_PARAM_INFO, info.data, info.len), OSSL_PARAM_END
	};

	derive(s, OSSL_KDF_NAME_HKDF, params, out, len);
}

/* RFC 5246, 6.3: both keys, and then both IVs. */
static void expand_master(struct tls_session *s, enum tls_sender sender, uint8_t *key,
			  size_t key_size)
{
	const size_t iv_size = s->suite->iv_size;
	scoped_buffer struct buffer seed = { 0 };
	uint8_t block[TLS_SENDERS * (KEY_MAX + TLS_NONCE_SIZE)] = { 0 };

	buffer_text(&seed, "key expansion");
	buffer_add(&seed, s->server_random, TLS_RANDOM_SIZE);
	buffer_add(&seed, s->client_random, TLS_RANDOM_SIZE);
	OSSL_PARAM params[] = {
		OSSL_PARAM_END,
		bytes_param(OSSL_KDF_PARAM_SECRET, s->secrets.of[sender], TLS_SECRET_MAX),
		bytes_param(OSSL_KDF_PARAM_SEED, seed.data, seed.len), OSSL_PARAM_END
	};

	derive(s, OSSL_KDF_NAME_TLS1_PRF, params, block, sizeof(block));
	memcpy(key, block + sender * key_size, key_size);
	memcpy(s->from[sender].iv, block + TLS_SENDERS * key_size + sender * iv_size, iv_size);
}

static void set_key(struct tls_session *s, enum tls_sender sender)
{
	struct tls_direction *d = &s->from[sender];
	const EVP_CIPHER *cipher = s->suite->cipher();
	const size_t key_size = (size_t)EVP_CIPHER_get_key_length(cipher);
	uint8_t key[KEY_MAX] = { 0 };

	if (s->suite->is_tls13) {
		expand_label(s, sender, "key", key, key_size);
		expand_label(s, sender, "iv", d->iv, sizeof(d->iv));
	} else {
		expand_master(s, sender, key, key_size);
	}
	EVP_CIPHER_CTX_free(d->cipher);
	d->cipher = mem_must(EVP_CIPHER_CTX_new());
	d->number = 0;
	s->lost |= !EVP_DecryptInit_ex(d->cipher, cipher, NULL, key, NULL);
}

static void update_key(struct tls_session *s, enum tls_sender sender)
{
	uint8_t next[TLS_SECRET_MAX] = { 0 };

	expand_label(s, sender, "traffic upd", next, secret_size(s));
	memcpy(s->secrets.of[sender], next, sizeof(next));
	set_key(s, sender);
}

/* A HelloRetryRequest looks the same, and names the same suite. */
static void read_server_hello(struct tls_session *s, struct cursor message)
{
	if (cursor_u8(&message) != SERVER_HELLO)
		return;
	cursor_take(&message, 3 + 2);
	cursor_copy(&message, s->server_random, TLS_RANDOM_SIZE);
	cursor_sized(&message, 1);
	const uint16_t id = cursor_be16(&message);

	for (size_t i = 0; i < ARRAY_LEN(suites); i++) {
		if (suites[i].id == id)
			s->suite = &suites[i];
	}
	s->lost |= !s->suite;
}

static void put_number(uint8_t *out, uint64_t number, size_t len)
{
	for (size_t i = 0; i < len; i++)
		out[len - 1 - i] ^= (uint8_t)(number >> 8 * i);
}

/* A bad cursor if it is not under this key. */
static struct cursor decrypt(const struct tls_session *s, struct tls_direction *d,
			     struct cursor record, uint8_t plain[RECORD_MAX])
{
	const struct cursor header = cursor_take(&record, HEADER_SIZE);
	uint8_t nonce[TLS_NONCE_SIZE];
	uint8_t tag[TAG_SIZE];
	uint8_t header12[sizeof(d->number) + HEADER_SIZE] = { 0 };
	int len = 0;

	memcpy(nonce, d->iv, sizeof(nonce));
	if (s->suite->iv_size == TLS_NONCE_SIZE)
		put_number(nonce + TLS_NONCE_SIZE - sizeof(d->number), d->number,
			   sizeof(d->number));
	else
		cursor_copy(&record, nonce + s->suite->iv_size, TLS_NONCE_SIZE - s->suite->iv_size);
	const struct cursor sealed = cursor_take(&record, record.left - TAG_SIZE);

	cursor_copy(&record, tag, sizeof(tag));
	if (record.bad)
		return record;
	put_number(header12, d->number, sizeof(d->number));
	put_number(header12 + sizeof(d->number), cursor_peek(header, 0, 3) << 16 | sealed.left,
		   HEADER_SIZE);
	const struct cursor covered =
		s->suite->is_tls13 ? header : cursor_of(header12, sizeof(header12));
	const bool opened =
		EVP_DecryptInit_ex(d->cipher, NULL, NULL, NULL, nonce) &&
		EVP_DecryptUpdate(d->cipher, NULL, &len, covered.at, (int)covered.left) &&
		EVP_DecryptUpdate(d->cipher, plain, &len, sealed.at, (int)sealed.left) &&
		EVP_CIPHER_CTX_ctrl(d->cipher, EVP_CTRL_AEAD_SET_TAG, TAG_SIZE, tag) &&
		EVP_DecryptFinal_ex(d->cipher, plain + sealed.left, &len) > 0;

	return opened ? cursor_of(plain, sealed.left) : (struct cursor){ .bad = true };
}

/* TLS 1.3 has it last, before any padding. */
static uint8_t take_inner_type(struct cursor *plain)
{
	while (plain->left) {
		const uint8_t type = (uint8_t)cursor_peek(*plain, plain->left - 1, 1);

		plain->left--;
		if (type)
			return type;
	}
	return 0;
}

static void read_encrypted(struct tls_session *s, enum tls_sender sender, struct cursor record)
{
	struct tls_direction *d = &s->from[sender];
	uint8_t bytes[RECORD_MAX];
	struct cursor plain = decrypt(s, d, record, bytes);
	const bool is_tls13 = s->suite->is_tls13;

	if (plain.bad) {
		s->lost |=
			!is_tls13 || d->has_decrypted || ++d->passed_over > HANDSHAKE_RECORDS_MAX;
		return;
	}
	const uint8_t type = is_tls13 ? take_inner_type(&plain) : cursor_u8(&record);

	d->has_decrypted = true;
	d->number++;
	if (type == RECORD_DATA && plain.left)
		s->sink(s->context, sender, plain);
	else if (is_tls13 && type == RECORD_HANDSHAKE && cursor_peek(plain, 0, 4) == KEY_UPDATE)
		update_key(s, sender);
}

static void read_record(struct tls_session *s, enum tls_sender sender, struct cursor record)
{
	const uint8_t type = (uint8_t)cursor_peek(record, 0, 1);
	const struct tls_direction *d = &s->from[sender];

	if (!s->suite) {
		cursor_take(&record, HEADER_SIZE);
		if (sender == TLS_SERVER && type == RECORD_HANDSHAKE)
			read_server_hello(s, record);
		return;
	}
	if (!d->cipher && type == (s->suite->is_tls13 ? RECORD_DATA : RECORD_CHANGE_CIPHER))
		set_key(s, sender);
	if (s->suite->is_tls13 ? type == RECORD_DATA : d->cipher && type != RECORD_CHANGE_CIPHER)
		read_encrypted(s, sender, record);
}

static size_t record_size(const struct buffer *record)
{
	return HEADER_SIZE + (size_t)cursor_peek(cursor_of(record->data, record->len), 3, 2);
}

static void on_bytes(void *context, struct cursor bytes)
{
	const struct delivery *to = context;
	struct tls_session *s = to->session;
	struct buffer *record = &s->from[to->sender].record;

	/* A proxy's answer to CONNECT may still come first. */
	while (to->sender == TLS_SERVER && !s->suite && !record->len && bytes.left &&
	       cursor_peek(bytes, 0, 1) != RECORD_HANDSHAKE)
		cursor_u8(&bytes);
	while (bytes.left && !s->lost) {
		const struct cursor part =
			cursor_take_some(&bytes, record_size(record) - record->len);

		buffer_add(record, part.at, part.left);
		s->lost = record_size(record) > RECORD_MAX;
		if (s->lost || record->len < record_size(record))
			continue;
		read_record(s, to->sender, cursor_of(record->data, record->len));
		buffer_free(record);
	}
}

void tls_session_add(struct tls_session *s, enum tls_sender sender, uint32_t sequence,
		     struct cursor bytes)
{
	struct tls_direction *d = &s->from[sender];
	const int64_t offset = (int64_t)d->reassembly.next +
			       (int32_t)(sequence - d->start - (uint32_t)d->reassembly.next);

	if (offset < 0)
		cursor_take_some(&bytes, (uint64_t)-offset);
	if (!reassembly_add(&d->reassembly, offset < 0 ? 0 : (uint64_t)offset, bytes, on_bytes,
			    &(struct delivery){ s, sender }))
		s->lost = true;
}

size_t tls_session_held(const struct tls_session *s)
{
	size_t held = 0;

	for (const struct tls_direction *d = s->from; d < s->from + TLS_SENDERS; d++)
		held += d->reassembly.bytes + d->record.room + (d->cipher ? CIPHER_STATE_SIZE : 0);
	return held;
}

bool tls_session_has_hole(const struct tls_session *s)
{
	return s->from[TLS_CLIENT].reassembly.waiting || s->from[TLS_SERVER].reassembly.waiting;
}

void tls_session_free(struct tls_session *s)
{
	for (struct tls_direction *d = s->from; d < s->from + TLS_SENDERS; d++) {
		reassembly_free(&d->reassembly);
		buffer_free(&d->record);
		EVP_CIPHER_CTX_free(d->cipher);
		d->cipher = NULL;
	}
}
