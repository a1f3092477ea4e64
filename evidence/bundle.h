/*
 * A bundle while it is being written. It exists together with its journal, a draft of its
 * manifest in the run folder. Only a bundle with a journal is ever salvaged, so taking the
 * signature off a sealed bundle does not get it signed again.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

#include "core/digest.h"
#include "core/units.h"
#include "evidence/gaps.h"
#include "evidence/sealer.h"
#include "evidence/sink.h"
#include "evidence/spool.h"

#define BUNDLE_EVENTS_MAX (16 * MIB)
#define BUNDLE_ATTACHMENT_MAX (16 * MIB)
#define BUNDLE_ATTACHMENTS_MAX 32

struct bundle {
	const struct spool *spool;
	int run_dir; /* borrowed */
	int dir;
	char *path;
	struct run_id id;
	int64_t started;
	json_t *manifest;
	json_t *files;   /* finished files by path: sha256, bytes, and what their writer adds */
	char *on_sealed; /* the operator's command, or NULL; kept in the journal for salvage */
	struct sink events;
	uint64_t events_reserved;
	bool changed; /* since the last checkpoint, in a way that must survive a kill */
};

/* Creates the folder and the journal, and sets aside the disk space that the seal needs. */
must_check int bundle_create(struct bundle *bundle, const struct spool *spool, const char *name,
			     int run_dir, const json_t *facts, const char *on_sealed,
			     struct err *e);

/*
 * Opens a dead run's bundle from its journal, and gives the last time it was known to be alive.
 * Returns 1, or 0 if the bundle is sealed or was never made; its journal is then retired or
 * removed.
 */
must_check int bundle_reopen(struct bundle *bundle, const struct spool *spool, const char *name,
			     int run_dir, const char *id, int64_t *last_alive, struct err *e);

struct sealer bundle_sealer(const struct bundle *bundle);
must_check int bundle_reserve_seal(const struct bundle *bundle, size_t extra, struct err *e);

/* Frees memory and descriptors. Does nothing to a zeroed struct. */
void bundle_close(struct bundle *bundle);
#define scoped_bundle __attribute__((cleanup(bundle_close)))

/* Removes a bundle that never got as far as being armed. */
void bundle_discard(struct bundle *bundle);

/* Writes the manifest and the file list to the journal. */
must_check int bundle_checkpoint(struct bundle *bundle, struct err *e);
void bundle_forget_journal(const struct bundle *bundle);

/* Renames a signed bundle's journal, so that only the start of on_sealed is still owed. */
void bundle_retire_journal(const struct bundle *bundle);

/* Appends to events.jsonl and takes over details, which may be NULL. A failure becomes a gap. */
bool bundle_event(struct bundle *bundle, const char *event, json_t *details);
void bundle_gap(struct bundle *bundle, const struct gap *gap);
#define BUNDLE_GAP(bundle, ...) bundle_gap(bundle, &(struct gap){ __VA_ARGS__ })

/* Opens "file" or "folder/file" for reading and writing, creating both if need be. -1, errno. */
int bundle_open_file(const struct bundle *bundle, const char *path, int flags);

/* Notes a finished file's hash, and returns its entry in files. */
json_t *bundle_finish_file(struct bundle *bundle, const char *path, const struct digest *digest,
			   uint64_t size);

/* Writes a new file whole, or not at all. */
must_check int bundle_add_file(struct bundle *bundle, const char *path, const void *data,
			       size_t len, struct err *e);

/* A file to attach. The data is borrowed. */
struct attachment {
	const char *name;
	const char *source; /* its path in the folder that it came from, or NULL */
	const void *data;
	size_t len;
};

/* The entry in a manifest's attachments. kind is "" for the operator's files. */
json_t *attachment_entry(const struct attachment *attachment, const char *kind);

/*
 * Adds attachments/NAME and lists it in the manifest. kind says what the host itself wrote, and is
 * "" for the operator's files. The limits above hold for each kind.
 */
must_check int bundle_attach(struct bundle *bundle, const struct attachment *attachment,
			     const char *kind, struct err *e);

/* Whether a manifest has room for that many more of a kind, and none has that name yet. */
must_check int bundle_check_attachment(const json_t *manifest, const char *name, const char *kind,
				       size_t count, struct err *e);
