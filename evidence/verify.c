#include "evidence/verify.h"

#include <errno.h>
#include <fcntl.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/key_rotation.h"
#include "evidence/layout.h"

struct check {
	int dir;
	enum verify_depth depth;
	json_t *unseen; /* the list; an entry goes once its file has been seen */
	bool trusted;   /* the list carries a good signature */
	struct verification *verification;
	struct err *e;
};

static void problem(const struct check *c, const char *file, const char *what)
{
	scoped_free char *shown = text_escape(file);

	json_push(c->verification->problems, json_build("{ss ss}", "file", shown, "problem", what));
}

/* Sorts the errno of a failed read into a finding (0) and a failure to check (-1). */
static int unreadable(const struct check *c, const char *file)
{
	if (errno == ENOENT)
		problem(c, file, "removed");
	else if (errno == ELOOP || errno == EINVAL)
		problem(c, file, "not a plain file");
	else if (errno == EFBIG)
		problem(c, file, "too large to be genuine");
	else
		return err_set(c->e, errno, "cannot read %s", file);
	return 0;
}

static int find_signer(const struct check *c, const struct keyring *ring, const char *sums,
		       size_t len, const char *signature, size_t size)
{
	scoped_keyring struct keyring followed = { 0 };
	int signer = keyring_signer(ring, sums, len, signature, size);

	keyring_copy(&followed, ring);
	if (signer < 0) {
		/* Nothing vouches for it yet, but each rotation in it has its own signature. */
		scoped_json json_t *manifest =
			json_read_at(c->dir, BUNDLE_MANIFEST, BUNDLE_MANIFEST_MAX);

		keyring_follow(&followed, json_object_get(manifest, KEY_ROTATIONS));
		signer = keyring_signer(&followed, sums, len, signature, size);
	}
	if (signer < 0)
		return -1;
	int origin = 0;

	c->verification->signed_by = followed.fingerprints[signer];
	while (!text_equal(ring->paths.items[origin], followed.paths.items[signer]))
		origin++;
	return origin;
}

static int check_signature(struct check *c, const struct keyring *ring, const char *sums,
			   size_t len)
{
	size_t size;
	scoped_free char *signature = io_slurp_at(c->dir, BUNDLE_SIGNATURE, 4096, &size);

	if (!signature)
		return unreadable(c, BUNDLE_SIGNATURE);
	const int signer = ring ? find_signer(c, ring, sums, len, signature, size) : 0;

	c->trusted = signer >= 0;
	c->verification->signer = c->trusted ? (size_t)signer : 0;
	c->verification->signature_hash = digest_of(signature, size);
	if (!c->trusted)
		problem(c, BUNDLE_SIGNATURE,
			"wrong signature: the trusted key did not sign this " BUNDLE_SUMS);
	return 0;
}

/* The manifest is parsed from the very bytes that were hashed. */
static int hash_manifest(const struct check *c, const char *expected, struct digest *digest)
{
	size_t len;
	scoped_free char *text = io_slurp_at(c->dir, BUNDLE_MANIFEST, BUNDLE_MANIFEST_MAX, &len);

	if (!text)
		return -1;
	*digest = digest_of(text, len);
	if (!c->trusted || !text_equal(digest->hex, expected))
		return 0;
	c->verification->manifest = json_loadb(text, len, JSON_REJECT_DUPLICATES, NULL);
	if (!c->verification->manifest)
		problem(c, BUNDLE_MANIFEST, "not JSON");
	return 0;
}

static int hash_file(const struct check *c, const char *path, struct digest *digest)
{
	scoped_fd int fd = io_open_plain(c->dir, path);
	uint64_t size;

	return fd < 0 ? -1 : digest_of_file(fd, digest, &size);
}

/* Only paths that the walk found are opened, so the list cannot point outside the bundle. */
static int check_file(const struct check *c, const char *path)
{
	scoped_json json_t *listed = json_incref(json_object_get(c->unseen, path));
	const char *expected = json_string_value(listed);
	struct digest digest;

	if (!expected) {
		problem(c, path, "added");
		return 0;
	}
	json_object_del(c->unseen, path);
	if (c->depth == VERIFY_NAMES && !text_equal(path, BUNDLE_MANIFEST)) {
		scoped_fd int fd = io_open_plain(c->dir, path);

		return fd < 0 ? unreadable(c, path) : 0;
	}
	if ((text_equal(path, BUNDLE_MANIFEST) ? hash_manifest(c, expected, &digest)
					       : hash_file(c, path, &digest)) < 0)
		return unreadable(c, path);
	if (text_equal(digest.hex, expected))
		c->verification->files++;
	else
		problem(c, path, "changed or cut");
	return 0;
}

static bool is_dropped(const struct check *c, const char *path)
{
	return json_object_get(json_object_get(c->verification->manifest, BUNDLE_DROPPED), path);
}

static int check_files(const struct check *c)
{
	scoped_names struct names found = { 0 };

	if (layout_walk(c->dir, &found, c->e) < 0)
		return -1;
	if (!json_object_get(c->unseen, BUNDLE_MANIFEST))
		problem(c, BUNDLE_MANIFEST, "not listed");
	for (size_t i = 0; i < found.count; i++) {
		const char *path = found.items[i];

		if (!text_equal(path, BUNDLE_SUMS) && !text_equal(path, BUNDLE_SIGNATURE) &&
		    check_file(c, path) < 0)
			return -1;
	}
	json_each_member(c->unseen, path, hash) {
		if (c->depth != VERIFY_WHOLE && is_dropped(c, path))
			json_push(c->verification->in_store, json_text(path));
		else
			problem(c, path, "removed");
	}
	return 0;
}

static int check_identity(const struct check *c, const struct bundle_ref *ref)
{
	const json_t *manifest = c->verification->manifest;

	if (!manifest)
		return 0;
	if (json_get_count(manifest, "format") != BUNDLE_FORMAT)
		return err_set(c->e, 0, "its format is not %d; use a newer tapwitness",
			       BUNDLE_FORMAT);
	if (ref->name[0] && (!text_equal(json_get_text(manifest, "name"), ref->name) ||
			     !text_equal(json_get_text(manifest, "run"), ref->run.text)))
		problem(c, BUNDLE_MANIFEST, "belongs to another run");
	return 0;
}

static int run_checks(struct check *c, const struct bundle_ref *ref, const struct keyring *ring)
{
	size_t len;
	scoped_free char *sums = io_slurp_at(c->dir, BUNDLE_SUMS, BUNDLE_SUMS_MAX, &len);

	if (!sums)
		return unreadable(c, BUNDLE_SUMS);
	c->verification->hash = digest_of(sums, len);
	if (check_signature(c, ring, sums, len) < 0)
		return -1;
	if (!layout_read_sums(sums, len, c->verification->listed))
		problem(c, BUNDLE_SUMS, "malformed or cut");
	json_merge(c->unseen, json_incref(c->verification->listed));
	return check_files(c) < 0 ? -1 : check_identity(c, ref);
}

int verify_bundle(const struct bundle_ref *ref, const struct keyring *ring, enum verify_depth depth,
		  struct verification *verification, struct err *e)
{
	scoped_json json_t *unseen = json_build("{}");
	scoped_fd int dir = open(ref->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	struct check check = {
		.dir = dir, .depth = depth, .unseen = unseen, .verification = verification, .e = e
	};

	if (dir < 0)
		err_set(e, errno, "cannot open it");
	*verification = (struct verification){ .problems = json_build("[]"),
					       .listed = json_build("{}"),
					       .in_store = json_build("[]"),
					       .addenda = json_build("[]") };
	if (dir >= 0 && run_checks(&check, ref, ring) == 0)
		return 0;
	e->status = STATUS_LATER;
	return err_wrap(e, "could not check %s", ref->path);
}

int verification_require_intact(const struct verification *verification, struct err *e)
{
	const json_t *first = json_array_get(verification->problems, 0);

	return first ? err_as(e, STATUS_FINDING, "its seal is broken (%s: %s)",
			      json_get_text(first, "file"), json_get_text(first, "problem"))
		     : 0;
}

void verification_free(struct verification *verification)
{
	json_decref(verification->listed);
	json_decref(verification->in_store);
	json_decref(verification->addenda);
	json_decref(verification->problems);
	json_decref(verification->manifest);
}
