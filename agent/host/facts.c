#include "agent/host/facts.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/timex.h>
#include <sys/utsname.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/version.h"
#include "evidence/disk_room.h"

json_t *facts_clock(void)
{
	struct timex state = { 0 };
	const int result = adjtimex(&state);
	const bool synchronized = result >= 0 && result != TIME_ERROR;

	return json_build("{sb so}", "synchronized", synchronized, "max_error_us",
			  synchronized ? json_count((uint64_t)state.maxerror) : json_null());
}

json_t *facts_boot(void)
{
	scoped_free char *boot =
		io_slurp_at(AT_FDCWD, "/proc/sys/kernel/random/boot_id", 128, NULL);

	return json_text(boot ? text_trim(boot) : "");
}

json_t *facts_boot_and_netns(void)
{
	struct stat namespace = { 0 };

	stat("/proc/self/ns/net", &namespace);
	return json_build("{so so}", "boot", facts_boot(), "netns", json_count(namespace.st_ino));
}

static json_t *describe_share(uint64_t max_disk)
{
	if (max_disk == MAX_DISK_AUTO)
		return json_text("auto");
	return max_disk == MAX_DISK_OFF ? json_null() : json_count(max_disk);
}

static json_t *gather(const struct spec *spec, uint64_t min_free)
{
	struct utsname host = { 0 };

	uname(&host);
	json_t *facts = json_build("{so ss so so so ss sn}", "host", json_text(host.nodename),
				   "version", TAPWITNESS_VERSION, "kernel", json_text(host.release),
				   "clock", facts_clock(), "labels", spec_all_labels(spec),
				   "containment", "observe_only", "policy");

	json_merge(facts, json_build("{so so sn sn}", "filter", json_text(spec->filter), "snaplen",
				     spec->snaplen ? json_count(spec->snaplen) : json_null(),
				     "previous", "next"));
	json_put(facts, "limits",
		 json_build("{so so so so}", "ring_size", json_count(spec->ring_size),
			    "max_packets", json_count(spec->max_packets), "max_serial",
			    json_count(spec->max_serial), "min_free", json_count(min_free)));
	json_put(json_object_get(facts, "limits"), "max_disk", describe_share(spec->max_disk));
	json_merge(facts, json_build("{so s[] s[]}", "guest", guest_to_manifest(&spec->guest),
				     "interfaces", "serial"));
	json_merge(facts, json_build("{sO*}", "job", spec->job));
	return facts;
}

int facts_create_bundle(struct bundle *bundle, const struct spool *spool, const struct spec *spec,
			int run_dir, uint64_t min_free, const char *previous, struct err *e)
{
	scoped_json json_t *facts = gather(spec, min_free);
	const char *definition = spec->guest.definition_text;

	if (previous)
		json_put(facts, "previous", json_build("{ss sn}", "run", previous, "sha256"));
	if (bundle_create(bundle, spool, spec->name, run_dir, facts, spec->on_sealed, e) < 0)
		return -1;
	if (!definition ||
	    bundle_add_file(bundle, spec->guest.definition, definition, strlen(definition), e) == 0)
		return 0;
	bundle_discard(bundle);
	return -1;
}
