#include "evidence/item.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "evidence/gaps.h"
#include "evidence/layout.h"

#define ADDENDUM_DIGITS 3

const char *item_area_name(enum area area)
{
	return area == AREA_EXPORTS ? "exports" : "evidence";
}

const char *item_parse(const char *text, enum area area, struct item *item)
{
	const size_t name_len = strcspn(text, "/");
	const size_t id_len = sizeof(item->run.text) - 1;

	*item = (struct item){ .area = area };
	if (!text[name_len] || name_len > NAME_LEN_MAX)
		return NULL;
	text_put(item->name, name_len + 1, "%s", text);
	text_put(item->run.text, id_len + 1, "%s", text + name_len + 1);
	return name_is_valid(item->name) && spool_is_id(item->run.text)
		       ? text + name_len + 1 + id_len
		       : NULL;
}

uint32_t item_parse_addendum(const char *text)
{
	return strspn(text, "0123456789") == ADDENDUM_DIGITS ? (uint32_t)strtoul(text, NULL, 10)
							     : 0;
}

const char *item_parse_key(const char *text, enum area area, struct item *item)
{
	const char *rest = item_parse(text, area, item);
	const size_t len = strlen(ITEM_ADDENDUM_INFIX);

	if (rest && area == AREA_EVIDENCE && text_starts(rest, ITEM_ADDENDUM_INFIX))
		item->addendum = item_parse_addendum(rest + len);
	return item->addendum ? rest + len + ADDENDUM_DIGITS : rest;
}

struct item_text item_id(const struct item *item)
{
	struct item_text out;

	if (item->addendum)
		TEXT_PUT(out.text, "%s" ITEM_ADDENDUM_INFIX ITEM_ADDENDUM_FORMAT, item->run.text,
			 item->addendum);
	else
		TEXT_PUT(out.text, "%s", item->run.text);
	return out;
}

struct item_text item_format(const struct item *item)
{
	struct item_text out;

	if (item->addendum)
		TEXT_PUT(out.text, "%s/%s (addendum %u)", item->name, item->run.text,
			 item->addendum);
	else
		TEXT_PUT(out.text, "%s/%s%s", item->name, item->run.text,
			 item->area == AREA_EXPORTS ? " (export)" : "");
	return out;
}

bool item_equal(const struct item *a, const struct item *b)
{
	return a->area == b->area && a->addendum == b->addendum && text_equal(a->name, b->name) &&
	       text_equal(a->run.text, b->run.text);
}

json_t *item_json(const struct item *item)
{
	if (item->addendum)
		return json_build("{ss ss ss so}", "name", item->name, "run", item->run.text,
				  "kind", "addendum", "number", json_count(item->addendum));
	return json_build("{ss ss ss}", "name", item->name, "run", item->run.text, "kind",
			  item->area == AREA_EXPORTS ? "export" : "bundle");
}

struct item item_in(const struct item *item, enum area area)
{
	struct item other = *item;

	other.area = area;
	other.addendum = 0;
	return other;
}

struct bundle_ref item_ref(const struct spool *spool, const struct item *item)
{
	struct bundle_ref ref = { .path = item_path(spool, item), .run = item->run };

	TEXT_PUT(ref.name, "%s", item->name);
	return ref;
}

struct item item_of_ref(const struct bundle_ref *ref)
{
	struct item item = { AREA_EVIDENCE, .run = ref->run };

	TEXT_PUT(item.name, "%s", ref->name);
	return item;
}

json_t *item_manifest(const struct spool *spool, const struct item *item)
{
	scoped_free char *path = item_path(spool, item);
	scoped_fd int dir = io_open_dir(AT_FDCWD, path);

	return dir < 0 ? NULL : json_read_at(dir, BUNDLE_MANIFEST, BUNDLE_MANIFEST_MAX);
}

uint64_t item_size(const struct spool *spool, const struct item *item)
{
	scoped_free char *path = item_path(spool, item);
	scoped_fd int dir = io_open_dir(AT_FDCWD, path);
	scoped_names struct names files = { 0 };
	uint64_t size = 0;
	struct stat st;

	if (dir < 0 || layout_walk(dir, &files, ERR_IGNORED) < 0)
		return 0;
	for (size_t i = 0; i < files.count; i++) {
		if (fstatat(dir, files.items[i], &st, AT_SYMLINK_NOFOLLOW) == 0 &&
		    S_ISREG(st.st_mode) && !layout_is_spare(files.items[i]))
			size += (uint64_t)st.st_size;
	}
	return size;
}

char *item_addenda_path(const struct spool *spool, const struct item *run)
{
	return text_format("%s/" SPOOL_ADDENDA "/%s/%s", spool->path, run->name, run->run.text);
}

char *item_path(const struct spool *spool, const struct item *item)
{
	scoped_free char *addenda = item->addendum ? item_addenda_path(spool, item) : NULL;

	if (addenda)
		return text_format("%s/" ITEM_ADDENDUM_FORMAT, addenda, item->addendum);
	return text_format("%s/%s/%s/%s", spool->path, item_area_name(item->area), item->name,
			   item->run.text);
}

/* The journal goes after the signature comes, so it is looked for first. */
enum item_state item_state(const struct spool *spool, const struct item *item)
{
	const bool open =
		item->area == AREA_EVIDENCE && spool_is_open(spool, item->name, item->run.text);
	scoped_free char *path = item_path(spool, item);
	scoped_fd int dir = io_open_dir(AT_FDCWD, path);

	if (dir < 0)
		return errno == ENOENT || errno == ENOTDIR || errno == ELOOP ? ITEM_ABSENT
									     : ITEM_UNSIGNED;
	if (faccessat(dir, BUNDLE_SIGNATURE, F_OK, 0) == 0)
		return ITEM_SEALED;
	return open ? ITEM_OPEN : ITEM_UNSIGNED;
}

enum retention_class item_class(const struct item *item, const json_t *manifest)
{
	if (item->area == AREA_EXPORTS)
		return CLASS_EXPORT;
	return completeness_of(manifest) == FAILED ? CLASS_FAILED : CLASS_RAW;
}

int item_find(const struct spool *spool, const char *run, struct item *item, struct err *e)
{
	scoped_bundle_ref struct bundle_ref ref = { 0 };

	if (spool_find(spool, run, &ref, e) < 0)
		return -1;
	if (!ref.name[0])
		return err_usage(e, "%s is not a bundle of the state folder %s", run, spool->path);
	*item = item_of_ref(&ref);
	return 0;
}

static int list_if_folder(const char *path, struct names *entries, struct err *e)
{
	if (io_list(AT_FDCWD, path, entries) < 0 && errno != ENOENT && errno != ENOTDIR &&
	    errno != ELOOP)
		return err_set(e, errno, "cannot list %s", path);
	return 0;
}

static int each_run_of(const struct spool *spool, const char *top, enum area area, const char *name,
		       item_visitor *visit, void *context, struct err *e)
{
	scoped_free char *path = text_format("%s/%s/%s", spool->path, top, name);
	scoped_names struct names runs = { 0 };
	struct item item = { .area = area };

	TEXT_PUT(item.name, "%s", name);
	if (list_if_folder(path, &runs, e) < 0)
		return -1;
	for (size_t i = 0; i < runs.count; i++) {
		if (!spool_is_id(runs.items[i]))
			continue;
		TEXT_PUT(item.run.text, "%s", runs.items[i]);
		if (visit(context, &item, e) < 0)
			return -1;
	}
	return 0;
}

static int each_run(const struct spool *spool, const char *top, enum area area, item_visitor *visit,
		    void *context, struct err *e)
{
	scoped_names struct names guests = { 0 };

	if (spool_guests(spool, top, &guests, e) < 0)
		return -1;
	for (size_t i = 0; i < guests.count; i++) {
		if (each_run_of(spool, top, area, guests.items[i], visit, context, e) < 0)
			return -1;
	}
	return 0;
}

int item_each_of(const struct spool *spool, enum area area, const char *name, item_visitor *visit,
		 void *context, struct err *e)
{
	return each_run_of(spool, item_area_name(area), area, name, visit, context, e);
}

int item_each(const struct spool *spool, enum area area, item_visitor *visit, void *context,
	      struct err *e)
{
	return each_run(spool, item_area_name(area), area, visit, context, e);
}

int item_each_in(const struct spool *spool, const char *folder, item_visitor *visit, void *context,
		 struct err *e)
{
	return each_run(spool, folder, AREA_EVIDENCE, visit, context, e);
}

struct addenda_walk {
	const struct spool *spool;
	item_visitor *visit;
	void *context;
};

static int walk_addenda(void *context, const struct item *run, struct err *e)
{
	const struct addenda_walk *walk = context;
	scoped_free char *path = item_addenda_path(walk->spool, run);
	scoped_names struct names entries = { 0 };
	struct item item = item_in(run, AREA_EVIDENCE);

	if (list_if_folder(path, &entries, e) < 0)
		return -1;
	for (size_t i = 0; i < entries.count; i++) {
		item.addendum = item_parse_addendum(entries.items[i]);
		if (item.addendum && !entries.items[i][ADDENDUM_DIGITS] &&
		    walk->visit(walk->context, &item, e) < 0)
			return -1;
	}
	return 0;
}

int item_each_addendum(const struct spool *spool, const struct item *run, item_visitor *visit,
		       void *context, struct err *e)
{
	struct addenda_walk walk = { spool, visit, context };

	return run ? walk_addenda(&walk, run, e)
		   : item_each_in(spool, SPOOL_ADDENDA, walk_addenda, &walk, e);
}

char *item_note_path(const struct spool *spool, const char *kind, const struct item *item,
		     const char *suffix)
{
	return text_format("%s/%s/%s/%s%s.%s", spool->path, kind, item->name, item_id(item).text,
			   item->area == AREA_EXPORTS ? ".export" : "", suffix);
}

/* Only the top folder decides who may read, since the uploader has no right to change groups. */
int item_note_folder(const struct spool *spool, const char *kind, const struct item *item)
{
	scoped_fd int state = open(spool->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	scoped_fd int top = state < 0 ? -1 : io_make_dir(state, kind, 0700);

	return top < 0 ? -1 : io_make_dir(top, item->name, 0755);
}

int item_write_note(const struct spool *spool, const char *kind, const struct item *item,
		    const json_t *note, struct err *e)
{
	scoped_free char *path = item_note_path(spool, kind, item, "json");
	scoped_free char *text = json_pretty(note);
	scoped_fd int dir = item_note_folder(spool, kind, item);

	if (dir < 0 || io_replace(dir, strrchr(path, '/') + 1, text, 0644, true) < 0)
		return err_set(e, errno, "cannot write %s", path);
	return 0;
}

int item_remove_note(const struct spool *spool, const char *kind, const struct item *item,
		     struct err *e)
{
	scoped_free char *path = item_note_path(spool, kind, item, "json");
	scoped_fd int dir = item_note_folder(spool, kind, item);

	if (dir < 0 || (unlink(path) < 0 && errno != ENOENT) || fsync(dir) < 0)
		return err_set(e, errno, "cannot remove %s", path);
	return 0;
}
