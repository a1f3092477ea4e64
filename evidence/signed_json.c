#include "evidence/signed_json.h"

#include <openssl/evp.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"

#define MEMBER "signature"
#define ENCODED_LEN 88

int signed_json_sign(json_t *object, EVP_PKEY *key, struct err *e)
{
	scoped_free char *line = json_line(object);
	uint8_t signature[KEY_SIGNATURE_SIZE];
	char encoded[ENCODED_LEN + 1];

	if (key_sign(key, line, strlen(line), signature, e) < 0)
		return -1;
	EVP_EncodeBlock((uint8_t *)encoded, signature, sizeof(signature));
	json_put(object, MEMBER, json_text(encoded));
	return 0;
}

bool signed_json_is_by(json_t *object, EVP_PKEY *key)
{
	const char *encoded = json_get_text(object, MEMBER);
	uint8_t signature[ENCODED_LEN / 4 * 3];
	char again[ENCODED_LEN + 1];

	if (strlen(encoded) != ENCODED_LEN ||
	    EVP_DecodeBlock(signature, (const uint8_t *)encoded, ENCODED_LEN) != sizeof(signature))
		return false;
	scoped_json json_t *rest = mem_must(json_copy(object));

	json_object_del(rest, MEMBER);
	scoped_free char *line = json_line(rest);

	/* Base64 has spare bits, which would give one signed object several hashes. */
	EVP_EncodeBlock((uint8_t *)again, signature, KEY_SIGNATURE_SIZE);
	return text_equal(again, encoded) &&
	       key_signed(key, line, strlen(line), signature, KEY_SIGNATURE_SIZE);
}
