#include "firewall/policy/in_force.h"

#include <errno.h>
#include <fcntl.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"

int in_force_read(struct policy_source *source, const struct spool *spool, const json_t *run,
		  struct err *e)
{
	const json_t *history = json_object_get(json_object_get(run, "policy"), "history");
	const json_t *latest = json_array_get(history, json_array_size(history) - 1);
	scoped_free char *bundle =
		spool_bundle_path(spool, json_get_text(run, "name"), json_get_text(run, "run"));
	scoped_free char *path = text_format("%s/%s", bundle, json_get_text(latest, "file"));

	if (policy_source_read(source, path, e) < 0)
		return err_wrap(e, "the policy in force");
	json_decref(source->resolved);
	source->resolved = json_incref(json_object_get(latest, "resolved"));
	source->replayed = true;
	if (!*json_get_text(latest, "lists"))
		return 0;
	scoped_free char *lists = text_format("%s/%s", bundle, json_get_text(latest, "lists"));

	json_decref(source->lists);
	source->lists = json_read_at(AT_FDCWD, lists, GIB);
	return source->lists ? 0 : err_set(e, errno, "cannot read %s", lists);
}
