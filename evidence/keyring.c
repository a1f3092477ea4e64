#include "evidence/keyring.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <unistd.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/key_rotation.h"
#include "evidence/signed_json.h"

void keyring_add_key(struct keyring *ring, const char *path, EVP_PKEY *key)
{
	const size_t count = ring->paths.count;

	mem_must(EVP_PKEY_up_ref(key) == 1 ? key : NULL);
	ring->keys = mem_grow(ring->keys, count, sizeof(*ring->keys));
	ring->fingerprints = mem_grow(ring->fingerprints, count, sizeof(*ring->fingerprints));
	ring->keys[count] = key;
	ring->fingerprints[count] = key_fingerprint(key);
	names_add(&ring->paths, path);
}

static int add_file(struct keyring *ring, const char *path, struct err *e)
{
	if (names_has(&ring->paths, path))
		return 0;
	scoped_key EVP_PKEY *key = key_load_public(path, e);

	if (!key)
		return -1;
	keyring_add_key(ring, path, key);
	return 0;
}

/* Returns how many keys the folder has, or -1, with ENOTDIR for a file. */
static int add_folder(struct keyring *ring, const char *path, struct err *e)
{
	scoped_free char *folder = text_format("%s%s", path, text_ends(path, "/") ? "" : "/");
	scoped_names struct names files = { 0 };
	int count = 0;

	if (io_list(AT_FDCWD, folder, &files) < 0)
		return err_set(e, errno, "cannot read the key %s", path);
	for (size_t i = 0; i < files.count; i++) {
		const char *name = files.items[i];
		scoped_free char *file = text_format("%s%s", folder, name);

		if (name[0] == '.' || (!text_ends(name, ".pub") && !text_ends(name, ".pem")))
			continue;
		if (add_file(ring, file, e) < 0)
			return -1;
		count++;
	}
	return count;
}

int keyring_add(struct keyring *ring, const char *path, struct err *e)
{
	const int count = add_folder(ring, path, e);

	if (count < 0)
		return e->code == ENOTDIR ? add_file(ring, path, e) : -1;
	return count ? 0 : err_set(e, 0, "%s has no key named *.pub or *.pem", path);
}

int keyring_add_usual(struct keyring *ring, const struct spool *spool, const char *trusted,
		      struct err *e)
{
	scoped_free char *own = key_public_path(spool);
	scoped_free char *folder = io_parent(own);

	/* This host's own key comes first, as the one to name when none fits. */
	if ((!trusted || access(own, F_OK) == 0) &&
	    (add_file(ring, own, e) < 0 || add_folder(ring, folder, e) < 0))
		return -1;
	return trusted ? keyring_add(ring, trusted, e) : 0;
}

void keyring_add_own(struct keyring *ring, const struct spool *spool)
{
	scoped_free char *path = key_public_path(spool);
	scoped_json json_t *rotations = key_rotations_read(spool);

	if (add_file(ring, path, ERR_IGNORED) < 0)
		return;
	json_each_item(rotations, i, statement) {
		scoped_key EVP_PKEY *old = key_rotation_old(statement);

		if (old)
			keyring_add_key(ring, path, old);
	}
}

void keyring_follow(struct keyring *ring, const json_t *rotations)
{
	for (size_t i = 0; i < json_array_size(rotations) && i < KEY_ROTATIONS_CARRIED; i++) {
		json_t *statement = json_array_get(rotations, i);
		scoped_key EVP_PKEY *old = key_rotation_old(statement);
		scoped_key EVP_PKEY *fresh = key_rotation_new(statement);
		const int from = old ? keyring_find(ring, key_fingerprint(old).hex) : -1;

		if (from >= 0 && fresh && keyring_find(ring, key_fingerprint(fresh).hex) < 0 &&
		    signed_json_is_by(statement, old))
			keyring_add_key(ring, ring->paths.items[from], fresh);
	}
}

void keyring_copy(struct keyring *copy, const struct keyring *ring)
{
	for (size_t i = 0; i < ring->paths.count; i++)
		keyring_add_key(copy, ring->paths.items[i], ring->keys[i]);
}

int keyring_find(const struct keyring *ring, const char *fingerprint)
{
	for (size_t i = 0; i < ring->paths.count; i++) {
		if (text_equal(ring->fingerprints[i].hex, fingerprint))
			return (int)i;
	}
	return -1;
}

int keyring_signer(const struct keyring *ring, const void *data, size_t len, const void *signature,
		   size_t signature_len)
{
	for (size_t i = 0; i < ring->paths.count; i++) {
		if (key_signed(ring->keys[i], data, len, signature, signature_len))
			return (int)i;
	}
	return -1;
}

void keyring_free(struct keyring *ring)
{
	for (size_t i = 0; i < ring->paths.count; i++)
		key_release(&ring->keys[i]);
	free(ring->keys);
	free(ring->fingerprints);
	names_free(&ring->paths);
	*ring = (struct keyring){ 0 };
}
