#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "agent/claim.h"
#include "cli/cli.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/layout.h"

static json_t *describe_sealed(json_t *entry, const json_t *manifest)
{
	static const char *const copied[] = { "started", "ended", "end_reason", "completeness",
					      "labels" };
	static const char *const summed[] = { "frames_from_guest", "frames_to_guest",
					      "frames_lost" };
	const json_t *interface;
	size_t n;

	for (size_t i = 0; i < ARRAY_LEN(copied); i++) {
		json_t *value = json_object_get(manifest, copied[i]);

		json_put(entry, copied[i], value ? json_incref(value) : json_null());
	}
	for (size_t i = 0; i < ARRAY_LEN(summed); i++) {
		uint64_t sum = 0;

		json_array_foreach(json_object_get(manifest, "interfaces"), n, interface)
			sum += json_get_count(interface, summed[i]);
		json_put(entry, summed[i], json_count(sum));
	}
	return entry;
}

static json_t *describe(const struct spool *spool, const char *name, const char *run)
{
	scoped_free char *path = spool_bundle_path(spool, name, run);
	const bool open = spool_is_open(spool, name, run);
	scoped_fd int dir = io_open_dir(AT_FDCWD, path);
	const bool is_signed = faccessat(dir, BUNDLE_SIGNATURE, F_OK, 0) == 0;
	scoped_json json_t *manifest =
		is_signed ? json_read_at(dir, BUNDLE_MANIFEST, BUNDLE_MANIFEST_MAX) : NULL;
	const char *state = manifest ? "sealed" : "unsealed";

	if (open && !is_signed)
		state = claim_is_live(spool, name) ? "live" : "dead";
	else if (is_signed && !manifest)
		state = "damaged";
	json_t *entry = json_build("{ss ss so ss}", "name", name, "run", run, "path",
				   json_text(path), "state", state);

	return manifest ? describe_sealed(entry, manifest) : entry;
}

static void print_row(const json_t *entry, int name_width)
{
	const bool sealed = text_equal(json_get_text(entry, "state"), "sealed");
	const char *key;
	const json_t *value;

	printf("%-*s  %s  ", name_width, json_get_text(entry, "name"), json_get_text(entry, "run"));
	cli_print_field(json_get_text(entry, sealed ? "completeness" : "state"), sealed ? 10 : 0);
	if (sealed) {
		printf("%10" PRIu64 "%8" PRIu64 "  ",
		       json_get_count(entry, "frames_from_guest") +
			       json_get_count(entry, "frames_to_guest"),
		       json_get_count(entry, "frames_lost"));
		cli_print_field(json_get_text(entry, "end_reason"), 0);
	}
	json_object_foreach(json_object_get(entry, "labels"), key, value) {
		scoped_free char *label = text_format(
			"  %s=%.70s", key, json_is_string(value) ? json_string_value(value) : "");

		cli_print_field(label, 0);
	}
	putchar('\n');
}

static int widest(const struct names *guests)
{
	size_t width = strlen("NAME");

	for (size_t i = 0; i < guests->count; i++)
		width = strlen(guests->items[i]) > width ? strlen(guests->items[i]) : width;
	return (int)width;
}

/* Rows are printed as they are read, so that memory does not grow with the evidence. */
static int list(struct call *call, struct err *e)
{
	const bool json = cli_flag(call, "json");
	scoped_names struct names guests = { 0 };
	size_t rows = 0;

	if (call->operand_count)
		names_add(&guests, call->operands[0]);
	if (call->operand_count ? name_check(call->operands[0], "guest name", e) < 0
				: spool_guests(&call->spool, "evidence", &guests, e) < 0)
		return -1;
	const int width = widest(&guests);

	if (json)
		printf("{\"bundles\": [");
	else
		printf("%-*s  %-25s  %-10s%10s%8s  %s\n", width, "NAME", "RUN", "STATE", "FRAMES",
		       "LOST", "ENDED BY");
	for (size_t g = 0; g < guests.count; g++) {
		scoped_names struct names runs = { 0 };

		if (spool_runs(&call->spool, guests.items[g], &runs, e) < 0)
			return -1;
		for (size_t r = 0; r < runs.count; r++) {
			scoped_json json_t *entry =
				describe(&call->spool, guests.items[g], runs.items[r]);
			scoped_free char *line = json ? json_line(entry) : NULL;

			if (json)
				printf("%s\n%s", rows++ ? "," : "", text_trim(line));
			else
				print_row(entry, width);
		}
	}
	if (json)
		printf("\n]}\n");
	return STATUS_OK;
}

const struct verb verb_list = {
	.name = "list",
	.operands = "[NAME]",
	.summary = "List the bundles on this host",
	.details = "Oldest first, as their manifests describe them. Only verify checks a bundle.",
	.flags = (const struct flag[]){ FLAG_JSON, { 0 } },
	.max_operands = 1,
	.lenient = true,
	.run = list,
};
