#include "upload/multipart.h"

#include <errno.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "core/xml.h"

#define PARTS_MAX 10000
#define UPLOAD "upload"
#define PART "part"

struct multipart {
	const struct upload_file *object_file;
	char *id;
	uint64_t part_size;
	size_t parts;
	char **etags;
	pthread_mutex_t reading; /* parts are hashed in turn, for the hash of the whole */
	size_t next;
	EVP_MD_CTX *whole;
};

static int begin(struct multipart *m, struct err *e)
{
	const struct upload_file *p = m->object_file;
	scoped_json json_t *earlier = progress_get(p->progress, UPLOAD, p->file);
	scoped_reply struct reply reply = { 0 };
	const uint64_t smallest = (p->size / PARTS_MAX / MIB + 1) * MIB;

	if (*json_get_text(earlier, "id") && json_get_count(earlier, "part_size") >= smallest) {
		m->id = text_copy(json_get_text(earlier, "id"));
		m->part_size = json_get_count(earlier, "part_size");
		return 0;
	}
	if (store_call(p->store,
		       (struct s3_request){ "POST", p->key, object_query("uploads", NULL),
					    upload_file_headers(p),
					    .root = "InitiateMultipartUploadResult" },
		       &reply, e) < 0)
		return -1;
	m->id = text_copy(xml_text(reply.xml, "UploadId"));
	m->part_size =
		p->store->settings->part_size > smallest ? p->store->settings->part_size : smallest;
	if (!*m->id)
		return err_set(e, 0, "the store gave no id for a multipart upload");
	return progress_put(
		p->progress, UPLOAD, p->file,
		json_build("{ss so}", "id", m->id, "part_size", json_count(m->part_size)), e);
}

static int read_next_part(struct multipart *m, size_t *index, struct body *body, struct err *e)
{
	pthread_mutex_lock(&m->reading);
	*index = m->next++;
	const uint64_t offset = *index * m->part_size;
	const uint64_t left = m->object_file->size - offset;
	const int result = body_of_span(body, m->object_file->fd, offset,
					left < m->part_size ? left : m->part_size, m->whole, e);

	pthread_mutex_unlock(&m->reading);
	return result;
}

static int send_part(void *context, size_t index, struct err *e)
{
	struct multipart *m = context;
	const struct upload_file *p = m->object_file;
	scoped_reply struct reply reply = { 0 };
	struct body body;

	if (read_next_part(m, &index, &body, e) < 0)
		return -1;
	scoped_free char *number = text_format("%zu", index + 1);
	scoped_free char *name = text_format("%s %s", m->id, number);
	scoped_json json_t *earlier = progress_get(p->progress, PART, name);

	if (text_equal(json_get_text(earlier, "sha256"), body.sha256.hex)) {
		m->etags[index] = xml_escape(json_get_text(earlier, "etag"));
		meter_count(&p->store->meter, (int64_t)body.size);
		return 0;
	}
	if (store_call(p->store,
		       (struct s3_request){
			       "PUT", p->key,
			       json_build("{ss ss}", "partNumber", number, "uploadId", m->id),
			       json_build("{ss}", "content-type", "application/octet-stream"),
			       &body },
		       &reply, e) < 0)
		return -1;
	const char *etag = json_get_text(reply.headers, "etag");

	m->etags[index] = xml_escape(etag);
	return progress_put(p->progress, PART, name,
			    json_build("{ss ss}", "sha256", body.sha256.hex, "etag", etag), e);
}

static int complete(const struct multipart *m, struct err *e)
{
	const struct upload_file *p = m->object_file;
	scoped_buffer struct buffer xml = { 0 };
	struct object object;
	/* The parts took a while, and not every store honours the condition. */
	const int present = object_head(p->store, p->key, NULL, &object, e);

	if (present > 0)
		return err_set(e, EEXIST, "the key has appeared meanwhile");
	if (present < 0 && e->code != EACCES)
		return -1;
	buffer_text(&xml, "<CompleteMultipartUpload>");
	for (size_t i = 0; i < m->parts; i++)
		buffer_format(&xml, "<Part><PartNumber>%zu</PartNumber><ETag>%s</ETag></Part>",
			      i + 1, m->etags[i]);
	buffer_text(&xml, "</CompleteMultipartUpload>");
	const struct body body = body_of_text(xml.data);

	return object_create(
		p->store,
		(struct s3_request){ "POST", p->key, json_build("{ss}", "uploadId", m->id),
				     .body = &body, .root = "CompleteMultipartUploadResult" },
		e);
}

static int send_parts(struct multipart *m, struct err *e)
{
	m->parts = (size_t)((m->object_file->size + m->part_size - 1) / m->part_size);
	m->etags = mem_zeroed(m->parts, sizeof(*m->etags));
	m->whole = digest_begin();
	const int sent = pool_for(m->object_file->store->pool, m->parts, send_part, m, e);
	const struct digest hash = digest_end(m->whole);

	return sent < 0 || upload_file_check(m->object_file, &hash, e) < 0 ? -1 : complete(m, e);
}

static int forget(const struct upload_file *object_file, struct err *e)
{
	return progress_put(object_file->progress, UPLOAD, object_file->file, json_build("{}"), e);
}

/* If this fails, the bucket's rule for abandoned parts is left to do it. */
void multipart_abandon(const struct upload_file *object_file)
{
	scoped_json json_t *earlier =
		progress_get(object_file->progress, UPLOAD, object_file->file);
	const char *id = json_get_text(earlier, "id");

	if (*id && forget(object_file, ERR_IGNORED) == 0 &&
	    object_abort_upload(object_file->store, object_file->key, id, ERR_IGNORED) < 0)
		return;
}

int multipart_send(const struct upload_file *object_file, struct err *e)
{
	struct multipart m = { .object_file = object_file, .reading = PTHREAD_MUTEX_INITIALIZER };
	const int result = begin(&m, e) < 0 || send_parts(&m, e) < 0 ? -1 : forget(object_file, e);

	if (result < 0 && e->code == ENOENT)
		e->code = ESTALE;
	if (result < 0 && (e->code == EEXIST || e->code == ESTALE || e->code == EINVAL ||
			   e->status == STATUS_FINDING))
		multipart_abandon(object_file);
	for (size_t i = 0; i < m.parts; i++)
		free(m.etags[i]);
	free(m.etags);
	free(m.id);
	return result;
}
