#include "firewall/policy/permit.h"

#include <ctype.h>
#include <fnmatch.h>

#include "core/mem.h"
#include "core/text.h"
#include "core/url_path.h"

static int refuse(const char *text, struct err *e)
{
	return err_set(e, 0, "'%.80s' is not a permit; write it like 'POST api.example.com/v1/*'",
		       text);
}

static bool take_method(char *word)
{
	for (char *at = word; *at; at++) {
		if (!isalpha((unsigned char)*at) && *at != '-')
			return false;
		*at = (char)toupper((unsigned char)*at);
	}
	return !text_equal(word, "CONNECT");
}

int permits_add(struct permits *permits, const char *text, unsigned int line, struct err *e)
{
	scoped_free char *method = text_copy(text);
	char *target = method;

	strsep(&target, " \t");
	if (!target || !take_method(method))
		return refuse(text, e);
	target = text_trim(target);
	if (strstr(target, "://"))
		return err_set(e, 0,
			       "'%.80s' has a scheme; a permit holds for both, so leave it out",
			       text);
	const char *written = strchr(target, '/');

	if (!written || strpbrk(target, " \t"))
		return refuse(text, e);
	scoped_free char *path = strpbrk(written, "?#[\\") ? NULL : url_path_normalise(written);

	if (!path)
		return err_set(e, 0, "'%.80s' must be a plain path, with no query", written);
	if (permits->count == PERMITS_MAX)
		return err_set(e, 0, "a policy has at most %d permits", PERMITS_MAX);
	char *name = text_lower(text_format("%.*s", (int)(written - target), target));

	APPEND(permits->items, permits->count,
	       (struct permit){ text_format("%s %s%s", method, name, path), text_copy(method), name,
				text_copy(path), .line = line });
	return domains_add(&permits->items[permits->count - 1].names, name, 1, e);
}

const struct permit *permits_find(const struct permits *permits, const char *method,
				  const char *name, const char *path)
{
	for (size_t i = 0; i < permits->count; i++) {
		const struct permit *p = &permits->items[i];

		if (text_equal(p->method, method) && domains_match(&p->names, name, NULL) &&
		    fnmatch(p->path, path, 0) == 0)
			return p;
	}
	return NULL;
}

void permits_free(struct permits *permits)
{
	for (size_t i = 0; i < permits->count; i++) {
		struct permit *p = &permits->items[i];

		free(p->text);
		free(p->method);
		free(p->name);
		free(p->path);
		domains_free(&p->names);
	}
	free(permits->items);
	*permits = (struct permits){ 0 };
}
