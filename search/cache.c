#include "search/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/json.h"
#include "core/log.h"
#include "core/mem.h"
#include "core/text.h"

#define VERSION "1"
#define FILES_PER_COMMIT 2000

/* clang-format off */
static const char schema[] =
	"BEGIN;"
	"CREATE TABLE files (id INTEGER PRIMARY KEY AUTOINCREMENT, name, changed, size, signer, is_read,"
	"  ended, verdict, has_gaps, lacks_rows, lacks_flows, run, host);"
	"CREATE TABLE rows (file INTEGER, key TEXT, time, kind, value, seen, PRIMARY KEY (file, key))"
	"  WITHOUT ROWID;"
	"CREATE INDEX rows_by_key ON rows (key);"
	"CREATE TABLE rotations (text PRIMARY KEY);"
	"PRAGMA user_version = " VERSION ";"
	"COMMIT;";

static const char add_file_sql[] =
	"INSERT INTO files VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, 0, 0, ?, ?)";

static const char add_row_sql[] =
	"INSERT INTO rows VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET"
	"  time = min(time, excluded.time),"
	"  seen = iif(instr('; ' || seen || '; ', '; ' || excluded.seen || '; '),"
	"             seen, seen || '; ' || excluded.seen)";

static const char note_losses_sql[] =
	"UPDATE files SET lacks_rows = lacks_rows OR ?, lacks_flows = 1 WHERE id = ?";

static const char find_sql[] =
	"INSERT INTO temp.matches SELECT file, run, host, verdict, ?, time, kind, value, seen"
	"  FROM rows INDEXED BY rows_by_key JOIN files ON id = file WHERE key >= ? AND key < ?";
/* clang-format on */

/* A value to bind: the text, or if that is NULL the number. */
struct value {
	const char *text;
	int64_t number;
};

#define NUMBER(n)                                                                                  \
	{                                                                                          \
		NULL, (int64_t)(n)                                                                 \
	}
#define RUN(cache, statement, e, ...)                                                              \
	run(cache, statement, (const struct value[]){ __VA_ARGS__ },                               \
	    sizeof((const struct value[]){ __VA_ARGS__ }) / sizeof(struct value), e)

static int fail(struct cache *c, struct err *e)
{
	const int code = c->sqlite->errcode(c->db);

	c->is_damaged = code == SQLITE_CORRUPT || code == SQLITE_NOTADB || code == SQLITE_ERROR;
	return err_as(e, STATUS_LATER, "cannot use the cache %s: %s", c->path,
		      c->sqlite->errmsg(c->db));
}

static int execute(struct cache *c, const char *sql, struct err *e)
{
	return c->sqlite->exec(c->db, sql, NULL, NULL, NULL) == SQLITE_OK ? 0 : fail(c, e);
}

static int prepare(struct cache *c, const char *sql, sqlite3_stmt **statement, struct err *e)
{
	return c->sqlite->prepare_v2(c->db, sql, -1, statement, NULL) == SQLITE_OK ? 0 : fail(c, e);
}

static int run(struct cache *c, sqlite3_stmt *statement, const struct value *values, size_t count,
	       struct err *e)
{
	int code = SQLITE_OK;

	for (int i = 0; i < (int)count && code == SQLITE_OK; i++)
		code = values[i].text ? c->sqlite->bind_text(statement, i + 1, values[i].text, -1,
							     SQLITE_STATIC)
				      : c->sqlite->bind_int64(statement, i + 1, values[i].number);
	const int result =
		code == SQLITE_OK && c->sqlite->step(statement) == SQLITE_DONE ? 0 : fail(c, e);

	c->sqlite->reset(statement);
	return result;
}

static const char *text_at(const struct cache *c, sqlite3_stmt *statement, int column)
{
	const char *text = (const char *)c->sqlite->column_text(statement, column);

	return text ? text : "";
}

/* Ends a query whose last step gave code. */
static int finish(struct cache *c, sqlite3_stmt *statement, int code, struct err *e)
{
	const int result = code == SQLITE_DONE ? 0 : fail(c, e);

	c->sqlite->finalize(statement);
	return result;
}

int cache_prepare(struct cache *c, const struct spool *spool, const char *name, struct err *e)
{
	scoped_free char *folder = text_format("%s/" SPOOL_CACHE, spool->path);
	scoped_free char *lock = text_format("%s/%s.lock", folder, name);

	*c = (struct cache){ libsqlite_load(e), .lock = -1 };
	if (!c->sqlite)
		return -1;
	mkdir(spool->path, 0755);
	mkdir(folder, 0700);
	errno = ENOSPC;
	if (!spool_is_full(spool))
		c->lock = open(lock, O_RDWR | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
	if (c->lock < 0) {
		log_line("cannot write in %s (%s), so every index is read afresh", folder,
			 strerror(errno));
		c->path = text_copy(":memory:");
		return 0;
	}
	c->folder = text_copy(folder);
	c->path = text_format("%s/%s", folder, name);
	/* Many matches are sorted on the disk, and this is the one folder that may be written. */
	return setenv("SQLITE_TMPDIR", folder, 1) < 0 ? err_set(e, errno, "cannot use %s", folder)
						      : 0;
}

static void close_database(struct cache *c)
{
	if (!c->db)
		return;
	c->sqlite->finalize(c->add_file);
	c->sqlite->finalize(c->add_row);
	c->sqlite->finalize(c->note_losses);
	c->sqlite->finalize(c->add_rotations);
	c->sqlite->close_v2(c->db);
	c->add_file = c->add_row = c->note_losses = c->add_rotations = NULL;
	c->db = NULL;
}

static int keep_version(void *version, int count, char **values, char **names)
{
	(void)count, (void)names;
	*(char **)version = text_copy(values[0]);
	return 0;
}

static int ensure_schema(struct cache *c, struct err *e)
{
	scoped_free char *version = NULL;

	if (c->sqlite->exec(c->db, "PRAGMA user_version", keep_version, &version, NULL) !=
	    SQLITE_OK)
		return fail(c, e);
	if (text_equal(version, "0"))
		return execute(c, schema, e);
	c->is_damaged = !text_equal(version, VERSION);
	return c->is_damaged ? err_set(e, 0, "the cache %s is from another version", c->path) : 0;
}

int cache_open(struct cache *c, bool afresh, struct err *e)
{
	scoped_free char *journal = text_format("%s-journal", c->path);

	close_database(c);
	c->is_damaged = false;
	if (c->folder && TEMP_FAILURE_RETRY(flock(c->lock, LOCK_EX)) < 0)
		return err_set(e, errno, "cannot lock the cache %s", c->path);
	if (c->folder && afresh &&
	    (io_remove_tree(AT_FDCWD, c->path) < 0 || io_remove_tree(AT_FDCWD, journal) < 0))
		return err_set(e, errno, "cannot remove the cache %s", c->path);
	/* The sandbox allows none of SQLite's own locks. */
	if (c->sqlite->open_v2(c->path, &c->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE,
			       "unix-none") != SQLITE_OK)
		return fail(c, e);
	if (execute(c, c->folder ? "PRAGMA cache_size = -8192" : "PRAGMA temp_store = MEMORY", e) <
		    0 ||
	    ensure_schema(c, e) < 0 || prepare(c, add_file_sql, &c->add_file, e) < 0 ||
	    prepare(c, add_row_sql, &c->add_row, e) < 0 ||
	    prepare(c, "INSERT OR IGNORE INTO rotations VALUES (?)", &c->add_rotations, e) < 0 ||
	    prepare(c, note_losses_sql, &c->note_losses, e) < 0)
		return -1;
	return execute(c, "BEGIN", e);
}

void cache_close(struct cache *c)
{
	if (!c->sqlite)
		return;
	close_database(c);
	io_close(&c->lock);
	free(c->folder);
	free(c->path);
}

static int forget(struct cache *c, const int64_t *ids, size_t count, struct err *e)
{
	for (size_t i = 0; i < count; i++) {
		scoped_free char *sql = text_format("DELETE FROM rows WHERE file = %" PRId64
						    "; DELETE FROM files WHERE id = %" PRId64,
						    ids[i], ids[i]);

		if (execute(c, sql, e) < 0)
			return -1;
	}
	return 0;
}

int cache_each_file(struct cache *c, int64_t after, cache_file_visitor *visit, void *context,
		    struct err *e)
{
	__typeof__(sqlite3_column_int64) *const number_at = c->sqlite->column_int64;
	scoped_free char *sql = text_format("SELECT * FROM files WHERE id > %" PRId64, after);
	scoped_free int64_t *unwanted = NULL;
	size_t count = 0;
	sqlite3_stmt *s;
	int code;

	if (prepare(c, sql, &s, e) < 0)
		return -1;
	while ((code = c->sqlite->step(s)) == SQLITE_ROW) {
		const struct cached_file file = { .id = number_at(s, 0),
						  .name = text_at(c, s, 1),
						  .changed = number_at(s, 2),
						  .size = (uint64_t)number_at(s, 3),
						  .signer = text_at(c, s, 4),
						  .is_read = number_at(s, 5),
						  .ended = number_at(s, 6),
						  .verdict = text_at(c, s, 7),
						  .has_gaps = number_at(s, 8),
						  .lacks_rows = number_at(s, 9),
						  .lacks_flows = number_at(s, 10) };

		if (!visit(context, &file))
			APPEND(unwanted, count, file.id);
	}
	return finish(c, s, code, e) < 0 ? -1 : forget(c, unwanted, count, e);
}

/* As in "flow", "flow (simulated)" and "flow (blocked, self_check)". */
static char *describe_source(const json_t *row)
{
	const char *source = json_get_text(row, "source");
	const char *action = json_get_text(row, "action");
	const char *excuse = json_get_text(row, "excuse");

	if (text_equal(action, "blocked") || text_equal(action, "simulated"))
		return text_format("%s (%s%s%s)", source, action, *excuse ? ", " : "", excuse);
	return *excuse ? text_format("%s (%s)", source, excuse) : text_copy(source);
}

static int add_value(struct cache *c, int64_t file, const json_t *row, const char *kind,
		     const char *value, struct err *e)
{
	scoped_free char *key = term_key(kind, value);
	scoped_free char *seen = describe_source(row);

	return key ? RUN(c, c->add_row, e, NUMBER(file), { key },
			 NUMBER(json_get_time(row, "time", NEVER)), { kind }, { value }, { seen })
		   : 0;
}

static int add_row(struct cache *c, int64_t file, const json_t *row, struct err *e)
{
	const char *kind = json_get_text(row, "kind");
	const char *value = json_get_text(row, "value");
	const char *source = json_get_text(row, "source");
	const json_t *port = json_object_get(row, "port");

	/* Only a decoder that has been subverted writes what is no row. */
	if (!*kind || text_equal(kind, "left_out"))
		return RUN(c, c->note_losses, e, NUMBER(!text_equal(value, "flows")), NUMBER(file));
	if (add_value(c, file, row, kind, value, e) < 0)
		return -1;
	if (!json_is_integer(port) || text_equal(kind, "community_id") ||
	    (!text_ends(source, "flow") && !text_equal(source, "gateway")))
		return 0;
	scoped_free char *text =
		text_format("%s/%lld", json_get_text(row, "protocol"), json_integer_value(port));

	return add_value(c, file, row, "port", text, e);
}

/* The first row is the host's, so that alone says whose the others are. */
static bool describes(const json_t *first, const struct item *item)
{
	const struct item run = item_in(item, AREA_EVIDENCE);

	return json_get_count(first, "format") == INDEX_FORMAT &&
	       text_equal(json_get_text(first, "run"), item_format(&run).text) &&
	       json_get_count(first, "addendum") == item->addendum;
}

int cache_add(struct cache *c, const struct index_entry *entry, const struct item *item,
	      const struct index_signer *signer, char *lines, struct err *e)
{
	scoped_free char *rotations =
		text_format("%.*s", (int)signer->rotations_len, signer->rotations);
	char *rest = lines;
	scoped_json json_t *first = rest ? json_loads(strsep(&rest, "\n"), 0, NULL) : NULL;

	if (lines && !describes(first, item))
		return 0;
	if (*rotations && RUN(c, c->add_rotations, e, { rotations }) < 0)
		return -1;
	if (RUN(c, c->add_file, e, { entry->name }, NUMBER(entry->changed), NUMBER(entry->size),
		{ signer->fingerprint.hex }, NUMBER(lines != NULL),
		NUMBER(json_get_time(first, "ended", NEVER)), { json_get_text(first, "verdict") },
		NUMBER(!text_equal(json_get_text(first, "completeness"), "complete")),
		{ json_get_text(first, "run") }, { json_get_text(first, "host") }) < 0)
		return -1;
	const int64_t file = c->sqlite->last_insert_rowid(c->db);

	if (first && add_row(c, file, first, e) < 0)
		return -1;
	while (rest && *rest) {
		scoped_json json_t *row = json_loads(strsep(&rest, "\n"), 0, NULL);

		if (add_row(c, file, row, e) < 0)
			return -1;
	}
	/* So that a long first search need not begin again after an interruption. */
	if (++c->unsaved % FILES_PER_COMMIT == 0 && execute(c, "COMMIT; BEGIN", e) < 0)
		return -1;
	return 1;
}

int cache_follow_keys(struct cache *c, struct keyring *ring, struct err *e)
{
	sqlite3_stmt *s;
	int code;

	if (prepare(c, "SELECT text FROM rotations ORDER BY rowid", &s, e) < 0)
		return -1;
	while ((code = c->sqlite->step(s)) == SQLITE_ROW) {
		scoped_json json_t *rotations = json_loads(text_at(c, s, 0), 0, NULL);

		keyring_follow(ring, rotations);
	}
	return finish(c, s, code, e);
}

static int find_term(struct cache *c, sqlite3_stmt *find, const struct search_term *term,
		     size_t number, struct err *e)
{
	scoped_free char *after = term->exact ? text_format("%s\x01", term->exact) : NULL;

	if (after && RUN(c, find, e, NUMBER(number), { term->exact }, { after }) < 0)
		return -1;
	return term->low ? RUN(c, find, e, NUMBER(number), { term->low }, { term->high }) : 0;
}

int cache_find(struct cache *c, const struct search_term *terms, size_t count, bool all,
	       struct err *e)
{
	scoped_free char *keep_whole = text_format(
		"DELETE FROM temp.matches WHERE run NOT IN (SELECT run FROM temp.matches "
		"GROUP BY run HAVING count(DISTINCT term) = %zu)",
		count);
	sqlite3_stmt *find = NULL;
	int result =
		execute(c,
			"CREATE TEMP TABLE matches (file, run, host, verdict, term, time, kind, "
			"value, seen)",
			e);

	if (result == 0)
		result = prepare(c, find_sql, &find, e);
	for (size_t i = 0; i < count && result == 0; i++)
		result = find_term(c, find, &terms[i], i, e);
	c->sqlite->finalize(find);
	if (result < 0 || (all && execute(c, keep_whole, e) < 0) || execute(c, "COMMIT", e) < 0)
		return -1;
	io_close(&c->lock);
	return 0;
}

int cache_each_match(struct cache *c, void (*visit)(void *context, const struct match *match),
		     void *context, struct err *e)
{
	__typeof__(sqlite3_column_int64) *const number_at = c->sqlite->column_int64;
	sqlite3_stmt *s;
	int code;

	if (prepare(c,
		    "SELECT * FROM temp.matches ORDER BY substr(run, instr(run, '/')), run, term, "
		    "time",
		    &s, e) < 0)
		return -1;
	while ((code = c->sqlite->step(s)) == SQLITE_ROW)
		visit(context,
		      &(struct match){ number_at(s, 0), text_at(c, s, 1), text_at(c, s, 2),
				       text_at(c, s, 3), (size_t)number_at(s, 4), number_at(s, 5),
				       text_at(c, s, 6), text_at(c, s, 7), text_at(c, s, 8) });
	return finish(c, s, code, e);
}
