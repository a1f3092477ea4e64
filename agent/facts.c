#include "agent/facts.h"

#include <sys/timex.h>
#include <sys/utsname.h>

#include "core/json.h"
#include "core/version.h"

json_t *facts_clock(void)
{
	struct timex state = { 0 };
	const int result = adjtimex(&state);
	const bool synchronized = result >= 0 && result != TIME_ERROR;

	return json_build("{sb so}", "synchronized", synchronized, "max_error_us",
			  synchronized ? json_count((uint64_t)state.maxerror) : json_null());
}

json_t *facts_gather(const struct spec *spec, uint64_t min_free)
{
	struct utsname host = { 0 };

	uname(&host);
	json_t *facts = json_build("{so ss so so sO ss sn}", "host", json_text(host.nodename),
				   "version", TAPWITNESS_VERSION, "kernel", json_text(host.release),
				   "clock", facts_clock(), "labels", spec->labels, "containment",
				   "observe_only", "policy");

	json_merge(facts, json_build("{so so sn sn}", "filter", json_text(spec->filter), "snaplen",
				     spec->snaplen ? json_count(spec->snaplen) : json_null(),
				     "previous", "next"));
	json_put(facts, "limits",
		 json_build("{so so so so}", "ring_size", json_count(spec->ring_size),
			    "max_packets", json_count(spec->max_packets), "max_serial",
			    json_count(spec->max_serial), "min_free", json_count(min_free)));
	json_merge(facts, json_build("{s[] s[]}", "interfaces", "serial"));
	return facts;
}
