/* Programs, scripts and unknown binaries in HTTP responses. Packages and archives are ordinary. */
#include "core/mem.h"
#include "core/text.h"
#include "core/units.h"
#include "report/findings/detect.h"

/* Many services answer with a few bytes of their own format. */
#define OPAQUE_MIN 256
#define PATH_SHOWN 120

/* Windows has no #! line, and a script that is piped into a shell needs none. */
static bool is_called_a_script(const struct observation *o, const char *path)
{
	static const char *const ends[] = {
		".sh", ".bash", ".ps1", ".bat", ".cmd", ".vbs", ".hta"
	};
	const char *type = o->response->type;

	for (size_t i = 0; i < ARRAY_LEN(ends); i++) {
		if (text_ends(path, ends[i]))
			return true;
	}
	return text_ends(type, "/x-sh") || text_ends(type, "/x-shellscript");
}

/* NULL if it is none of ours. */
static const char *kind_of(const struct observation *o, const char *path)
{
	const struct response_facts *r = o->response;

	switch (r->content) {
	case CONTENT_ELF:
		return "a Linux program";
	case CONTENT_PE:
		return "a Windows program";
	case CONTENT_MACH_O:
		return "a macOS program";
	case CONTENT_SCRIPT:
		return "a script";
	case CONTENT_OPAQUE:
		return r->size >= OPAQUE_MIN ? "an opaque binary" : NULL;
	case CONTENT_TEXT:
	case CONTENT_UTF16:
		return r->status == 200 && is_called_a_script(o, path) ? "a script" : NULL;
	default:
		return NULL;
	}
}

static void check(struct findings *f, const struct observation *o)
{
	const char *target = o->texts[2];
	scoped_free char *path = text_format("%.*s", (int)strcspn(target, "?#"), target);
	scoped_free char *lower = text_lower(text_copy(path));
	const char *kind = kind_of(o, lower);
	struct frames_cited cited = { 0 };

	if (!kind)
		return;

	/* What can be run is known by its hash. An opaque answer may differ each time it is asked
	 * for. */
	const char *hash = o->response->content == CONTENT_OPAQUE ? "" : o->response->sha256;
	scoped_free char *subject =
		text_format("%s %s %s %s", host_subject_of(o->destination).text, kind, hash, path);

	cite(&cited, &o->seen, true);
	findings_add(
		f,
		&(struct finding){ FINDING_DOWNLOAD, &cited, o->destination, .subject = subject },
		"downloaded %s of %s%s from %s: %.*s%s", kind,
		*o->response->sha256 ? "" : "at least ", units_format_size(o->response->size).text,
		host_text_of(o->destination).text, PATH_SHOWN, path,
		strlen(path) > PATH_SHOWN ? "..." : "");
}

void detect_downloads(struct findings *f)
{
	map_each(&f->tables->observations[OBSERVATION_HTTP], const struct observation, o) {
		if (o->response && findings_may_cite(f, o->destination))
			check(f, o);
	}
}
