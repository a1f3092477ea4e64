/* The fixed names inside a bundle, and the walk over what a bundle really holds. */
#pragma once

#include <jansson.h>

#include "core/io.h"
#include "core/units.h"

#define BUNDLE_FORMAT 1
#define BUNDLE_MANIFEST "manifest.json"
#define BUNDLE_EVENTS "events.jsonl"
#define BUNDLE_GATEWAY_LOG "gateway.jsonl"
#define BUNDLE_TLS_KEYS "tls.keys"
/* What a guest sent to the simulation; see sent_files.h. */
#define BUNDLE_SENT_FOLDER "sent"
#define BUNDLE_SENT_QUEUE "sent.queue"
#define BUNDLE_ATTACHMENTS "attachments"
#define BUNDLE_SUMS "SHA256SUMS"
#define BUNDLE_SIGNATURE "SHA256SUMS.sig"
#define BUNDLE_SEGMENT_SUFFIX ".pcapng.zst"
/* Only while it is open: disk space that is set aside for a NIC's ring. */
#define BUNDLE_SPARE_SUFFIX ".spare"
/* Takes a NIC's series. */
#define BUNDLE_EARLIER_FORMAT "earlier/%s.pcapng"

/* The manifest's object of the segments that were stored during the run and may be gone here. */
#define BUNDLE_DROPPED "dropped_segments"

/* The manifest's head of the ledger at the seal. Bundles from before the ledger lack the member. */
#define BUNDLE_LEDGER_HEAD "ledger_head"

/* Bounds on what a reader loads. */
#define BUNDLE_MANIFEST_MAX (32 * MIB)
#define BUNDLE_SUMS_MAX (128 * MIB)

/*
 * Lists, sorted and as paths from the bundle, every entry that is not a folder, and every folder
 * that is empty or lies deeper than a bundle's do. Follows no link.
 */
must_check int layout_walk(int dir, struct names *paths, struct err *e);

/* Whether a bundle could have this path: one name_is_valid part, or two, of any length. */
bool layout_is_path(const char *path);

/* Whether it is the path, from the bundle, of a NIC's spare file. */
bool layout_is_spare(const char *path);

/* Adds the hashes of a SHA256SUMS text, which it cuts up, by path. False if it is malformed. */
bool layout_read_sums(char *text, size_t len, json_t *listed);
