#include "decode/tls_keys.h"

#include <openssl/crypto.h>
#include <string.h>

#include "core/mem.h"
#include "core/text.h"

/* Returns how many bytes it was, or 0. */
static size_t read_hex(const char *hex, uint8_t *out, size_t room)
{
	size_t len = 0;

	return hex && OPENSSL_hexstr2buf_ex(out, room, &len, hex, '\0') ? len : 0;
}

bool tls_keys_add_line(struct tls_keys *keys, const char *line)
{
	scoped_free char *copy = text_copy(line);
	char *rest = copy;
	const char *label = strsep(&rest, " ");
	const bool is_master = text_equal(label, "CLIENT_RANDOM");
	const bool is_of[TLS_SENDERS] = { is_master || text_equal(label, "CLIENT_TRAFFIC_SECRET_0"),
					  is_master ||
						  text_equal(label, "SERVER_TRAFFIC_SECRET_0") };
	uint8_t random[TLS_RANDOM_SIZE];
	uint8_t secret[TLS_SECRET_MAX] = { 0 };

	if (!is_of[TLS_CLIENT] && !is_of[TLS_SERVER])
		return true;
	if (read_hex(strsep(&rest, " "), random, sizeof(random)) != sizeof(random) ||
	    !read_hex(strsep(&rest, "\r\n"), secret, sizeof(secret)))
		return true;
	keys->by_random.value_size = sizeof(struct tls_secrets);
	keys->by_random.max_count = TLS_SESSIONS_MAX;
	struct tls_secrets *secrets = map_add(&keys->by_random, random, sizeof(random), NULL);

	for (enum tls_sender sender = 0; sender < TLS_SENDERS && secrets; sender++) {
		if (is_of[sender])
			memcpy(secrets->of[sender], secret, sizeof(secret));
	}
	return secrets != NULL;
}

const struct tls_secrets *tls_keys_find(const struct tls_keys *keys,
					const uint8_t random[TLS_RANDOM_SIZE])
{
	return map_find(&keys->by_random, random, TLS_RANDOM_SIZE);
}

void tls_keys_free(struct tls_keys *keys)
{
	map_free(&keys->by_random);
}
