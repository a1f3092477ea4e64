#include "upload/s3/bucket.h"

#include <errno.h>

#include "core/json.h"
#include "core/xml.h"
#include "upload/s3/object.h"

/* AWS keeps this setting of other people's rules in a header, and resets it on a PUT without. */
#define MINIMUM_SIZE "x-amz-transition-default-minimum-object-size"

static int cannot_look(const char *what, struct err *e)
{
	const char *hint = "";

	if (e->code == EACCES)
		hint = ", which takes an administrator's key";
	else if (e->code == ENOTSUP)
		hint = "; without any, use 'tapwitness cleanup --remote'";
	err_wrap(e, "cannot read the bucket's %s%s", what, hint);
	e->status = STATUS_LATER;
	return -1;
}

int bucket_read_lifecycle(struct store *store, struct reply *reply, struct err *e)
{
	if (store_call(store, (struct s3_request){ "GET", NULL, object_query("lifecycle", NULL) },
		       reply, e) < 0)
		return e->code == ENOENT ? 0 : cannot_look("lifecycle rules", e);
	return reply->text.len > 0;
}

int bucket_write_lifecycle(struct store *store, const char *xml, const struct reply *before,
			   struct err *e)
{
	const char *minimum = json_get_text(before->headers, MINIMUM_SIZE);

	if ((xml ? object_configure(store, NULL, NULL, "lifecycle", xml,
				    json_build("{ss*}", MINIMUM_SIZE, *minimum ? minimum : NULL), e)
		 : store_call(
			   store,
			   (struct s3_request){ "DELETE", NULL, object_query("lifecycle", NULL) },
			   NULL, e)) < 0)
		return err_wrap(e, "cannot write the bucket's lifecycle rules");
	return 0;
}

int bucket_is_versioned(struct store *store, struct err *e)
{
	scoped_reply struct reply reply = { 0 };

	if (store_call(store,
		       (struct s3_request){ "GET", NULL, object_query("versioning", NULL),
					    .root = "VersioningConfiguration" },
		       &reply, e) < 0)
		return e->code == ENOTSUP || e->code == ENOENT ? 0 : cannot_look("versioning", e);
	return *xml_text(reply.xml, "Status") != '\0';
}
