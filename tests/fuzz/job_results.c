/* What a job reads from the reader of its results, whose part the input plays. */
#include "agent/jobs/disks/results.h"
#include "agent/jobs/disks/results_reader.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/name.h"
#include "core/text.h"
#include "evidence/job_facts.h"
#include "tests/fuzz/targets.h"

#define ROOM 4096

/* Whatever it says, the files lie within their memory, and each has a safe name of its own. */
static void fuzz_results(struct cursor input)
{
	scoped_results struct results results = { json_build("[]"), .room = ROOM };
	scoped_json json_t *job = json_build("{}");
	scoped_names struct names seen = { 0 };
	uint64_t total = 0;

	for (bool sound = true; sound && input.left;) {
		size_t len = sizeof(struct results_message);
		scoped_free char *data = fuzz_take_message(&input, &len);

		sound = results_on_message(&results, data, len);
	}
	results_describe(&results, job);
	json_each_item(results.files, i, file) {
		const char *path = json_get_text(file, "file");

		must(text_starts(path, BUNDLE_RESULTS "/") && !names_has(&seen, path) &&
		     name_is_valid(path + strlen(BUNDLE_RESULTS "/")));
		names_add(&seen, path);
		total += json_get_count(file, "bytes");
		must(total <= ROOM);
	}
	must(seen.count <= RESULTS_FILES_MAX);
}

const struct target_entry job_targets[] = {
	{ "results_messages", fuzz_results },
	{ 0 },
};
