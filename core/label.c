#include "core/label.h"

#include "core/json.h"
#include "core/mem.h"
#include "core/name.h"
#include "core/text.h"

int label_set(json_t *labels, const char *assignment, struct err *e)
{
	const char *equals = strchr(assignment, '=');

	if (!equals)
		return err_usage(e, "label '%.100s' has no '='; write KEY=VALUE", assignment);
	scoped_free char *key = text_format("%.*s", (int)(equals - assignment), assignment);
	scoped_json json_t *value = json_string(equals + 1);

	if (name_check(key, "label key", e) < 0)
		return -1;
	if (!value || json_string_length(value) > LABEL_VALUE_MAX)
		return err_usage(e,
				 "label %s must be UTF-8 text of at most %d bytes; attach anything "
				 "else as a file",
				 key, LABEL_VALUE_MAX);
	if (!json_object_get(labels, key) && json_object_size(labels) >= LABELS_MAX)
		return err_usage(e, "cannot add label %s: a run has at most %d", key, LABELS_MAX);
	json_put(labels, key, json_incref(value));
	return 0;
}

json_t *labels_with(json_t *labels, const json_t *assignments, struct err *e)
{
	scoped_json json_t *copy = mem_must(json_copy(labels));

	json_each_item(assignments, i, assignment) {
		if (label_set(copy, json_as_text(assignment), e) < 0)
			return NULL;
	}
	return json_incref(copy);
}
