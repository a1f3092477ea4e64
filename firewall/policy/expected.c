#include "firewall/policy/expected.h"

#include "core/embed.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/prefix.h"
#include "core/text.h"
#include "firewall/policy/gateway_lists.h"
#include "firewall/policy/gateway_settings.h"
#include "firewall/policy/list_file.h"

/* Multicast is a /4. Anything wider is a way to write "all": two /1s, or 2000::/3. */
#define PREFIX_LEN_MIN 4

EMBED(expected_chromium, "units/expected/chromium.list");
EMBED(expected_debian, "units/expected/debian.list");

static const char *const builtin_names[] = { "chromium", "debian", NULL };
static const char *const builtin_lists[] = { expected_chromium, expected_debian };

static int refuse_everything(const char *entry, struct err *e)
{
	return err_set(e, 0,
		       "'%.80s' would make everything expected, or nearly; list the hosts that you "
		       "mean",
		       entry);
}

/* Whether it is meant as one, so that the error is about the right thing. */
static bool is_address(const char *host)
{
	scoped_free char *address = text_format("%.*s", (int)strcspn(host, "/"), host);

	if (strstr(host, "://"))
		return false;
	if (text_ends(address, "."))
		address[strlen(address) - 1] = '\0';
	return name_is_address(address);
}

static int add_prefix(struct expected *expected, const char *text, struct err *e)
{
	struct prefix prefix;

	if (prefix_parse(text, &prefix, e) < 0)
		return -1;
	if (prefix.len < PREFIX_LEN_MIN)
		return refuse_everything(text, e);
	map_add_text(&expected->prefixes, prefix_format(&prefix).text, NULL);
	return 0;
}

static int add_entry(const struct setting_value *v, const char *entry, struct err *e)
{
	struct expected *expected = v->target;
	scoped_free char *host = text_lower(text_copy(entry));
	uint16_t port;

	if (list_entry_cut_port(host, &port, e) < 0)
		return -1;
	if (port && !expected->line_with_port)
		expected->line_with_port = v->line;
	if (text_equal(host, "any") || (*host && !host[strspn(host, "*.")]))
		return refuse_everything(entry, e);
	const bool address = is_address(host);

	if (text_equal(v->setting->key, address ? "name" : "address"))
		return err_set(e, 0, "'%.80s' is not %s; write it after '%s ='", entry,
			       address ? "a name" : "an address", address ? "address" : "name");
	if (address && add_prefix(expected, host, e) < 0)
		return -1;
	if (!address && domains_add(&expected->names, host, 1, e) < 0)
		return -1;
	if (expected_count(expected) > EXPECTED_MAX)
		return err_set(
			e, 0,
			"[expected] takes at most %d entries; cover several with a prefix or "
			"with *.example.com",
			EXPECTED_MAX);
	return 0;
}

static int read_entry(const struct setting_value *v, struct err *e)
{
	return add_entry(v, v->text, e);
}

static int add_listed(const struct setting_value *v, const char *entry, struct err *e)
{
	if (list_entry_is_bare(entry))
		return err_set(e, 0, "'%.80s' " LIST_BARE_ADVICE, entry);
	return add_entry(v, entry, e);
}

static int read_file(const struct setting_value *v, struct err *e)
{
	return list_file_read(v, add_listed, e);
}

static int on_builtin_entry(void *context, const char *entry, struct err *e)
{
	return add_entry(context, entry, e);
}

static int read_builtin(const struct setting_value *v, struct err *e)
{
	const struct list_source *source = v->context;
	struct setting_value value = *v;
	unsigned int chosen = 0;

	if (source->replayed)
		return 0;
	if (setting_choice(&(struct setting_value){ v->setting, v->text, &chosen }, e) < 0)
		return -1;
	return ini_visit_list(builtin_names[chosen], builtin_lists[chosen],
			      strlen(builtin_lists[chosen]), on_builtin_entry, &value, e);
}

const struct setting expected_keys[] = {
	{ "expected", "name", read_entry, .flags = SETTING_WORDS },
	{ "expected", "address", read_entry, .flags = SETTING_WORDS },
	{ "expected", "file", read_file, .flags = SETTING_REPEATS },
	{ "expected", "builtin", read_builtin, .flags = SETTING_WORDS, .choices = builtin_names },
	{ 0 },
};

size_t expected_count(const struct expected *expected)
{
	return expected->names.entries.count + expected->prefixes.count;
}

static void add_keys(const struct map *map, struct names *keys)
{
	map_each(map, const void, value)
		names_add(keys, map_key(map, value));
}

json_t *expected_to_json(const struct expected *expected)
{
	scoped_names struct names entries = { 0 };

	add_keys(&expected->names.entries, &entries);
	add_keys(&expected->prefixes, &entries);
	names_sort(&entries);
	return json_names(&entries);
}

void expected_free(struct expected *expected)
{
	domains_free(&expected->names);
	map_free(&expected->prefixes);
}
