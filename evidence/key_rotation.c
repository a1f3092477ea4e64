#include "evidence/key_rotation.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/evp.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "evidence/signed_json.h"

#define ROTATIONS_FILE "rotations.json"
#define ROTATIONS_FILE_MAX (16 * MIB)

json_t *key_rotations_read(const struct spool *spool)
{
	scoped_free char *path = text_format("%s/keys/" ROTATIONS_FILE, spool->path);
	json_t *rotations = json_read_at(AT_FDCWD, path, ROTATIONS_FILE_MAX);

	if (!rotations || json_is_array(rotations))
		return rotations;
	json_decref(rotations);
	errno = EBADMSG;
	return NULL;
}

json_t *key_rotations_to_carry(const struct spool *spool)
{
	json_t *rotations = key_rotations_read(spool);

	while (json_array_size(rotations) > KEY_ROTATIONS_CARRIED)
		json_array_remove(rotations, 0);
	return rotations;
}

EVP_PKEY *key_rotation_old(const json_t *statement)
{
	return key_parse_public(json_get_text(statement, "old_key"));
}

EVP_PKEY *key_rotation_new(const json_t *statement)
{
	return key_parse_public(json_get_text(statement, "new_key"));
}

/* Before the new key is in force. A kill then leaves a statement for a key that nobody has. */
static int add_statement(const struct spool *spool, EVP_PKEY *old, const EVP_PKEY *fresh,
			 struct err *e)
{
	scoped_free char *folder = text_format("%s/keys", spool->path);
	scoped_json json_t *rotations = key_rotations_read(spool);

	if (!rotations && errno != ENOENT)
		return err_set(e, errno, "cannot read %s/" ROTATIONS_FILE, folder);
	if (!rotations)
		rotations = json_build("[]");
	json_t *statement =
		json_build("{so ss ss}", "time", json_time(clock_wall()), "old_key",
			   key_format_public(old).text, "new_key", key_format_public(fresh).text);

	json_push(rotations, statement);
	if (signed_json_sign(statement, old, e) < 0)
		return -1;
	scoped_free char *text = json_pretty(rotations);
	scoped_fd int dir = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	if (dir < 0 || io_replace(dir, ROTATIONS_FILE, text, 0644, true) < 0)
		return err_set(e, errno, "cannot write %s/" ROTATIONS_FILE, folder);
	return 0;
}

int key_rotate(const struct spool *spool, struct key_change *change, struct err *e)
{
	scoped_free char *path = key_private_path(spool);

	if (!key_host_is_readable(spool))
		return err_set(e, errno, "cannot read the key %s", path);
	/* This finishes a rotation that was killed. */
	scoped_key EVP_PKEY *sound = key_load_host(spool, e);
	scoped_fd int lock = sound ? spool_lock(spool, e) : -1;
	scoped_key EVP_PKEY *old = lock < 0 ? NULL : key_load_private(path, e);

	if (!old)
		return -1;
	scoped_key EVP_PKEY *fresh = EVP_PKEY_Q_keygen(NULL, NULL, "ED25519");

	if (!fresh)
		return err_set(e, 0, "OpenSSL cannot make an Ed25519 key");
	*change = (struct key_change){ key_fingerprint(old), key_fingerprint(fresh) };
	return add_statement(spool, old, fresh, e) < 0 ? -1
						       : key_replace_host(spool, old, fresh, e);
}
