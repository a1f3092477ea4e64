#include "search/search.h"

#include <inttypes.h>
#include <stdio.h>

#include "agent/publish/indexer.h"
#include "cli/filter_flags.h"
#include "cli/trust.h"
#include "core/clock.h"
#include "core/json.h"
#include "core/mem.h"
#include "core/text.h"
#include "report/findings/findings.h"

#define MISSED_LISTED_MAX 1000
#define SHOWN_FOR_A_RUN 10
#define REASONS_SHOWN_MAX 20

struct search_output {
	const struct call *call;
	const struct search *search;
	struct json_rows rows;
	uint64_t matches;
	uint64_t runs;
	struct item_text last_run;
	uint64_t in_last_run;
};

static json_t *split_seen(const char *seen)
{
	scoped_free char *copy = text_copy(seen);
	json_t *places = json_build("[]");

	for (char *rest = copy; rest;)
		json_push(places, json_text(text_trim(strsep(&rest, ";"))));
	return places;
}

static void print_match_json(struct search_output *out, const struct match *m)
{
	scoped_json json_t *row = json_build(
		"{so so so so so so so so}", "run", json_text(m->run), "host", json_text(m->host),
		"time", json_time(m->time), "verdict", json_text(m->verdict), "term",
		json_text(out->search->terms[m->term].text), "kind", json_text(m->kind), "value",
		json_text(m->value), "seen", split_seen(m->seen));

	cli_print_row(&out->rows, row);
}

static void print_match(void *context, const struct match *m)
{
	struct search_output *out = context;
	const bool is_next_run = !text_equal(out->last_run.text, m->run);

	out->matches++;
	out->runs += is_next_run;
	out->in_last_run = is_next_run ? 1 : out->in_last_run + 1;
	TEXT_PUT(out->last_run.text, "%s", m->run);
	if (cli_flag(out->call, "json")) {
		print_match_json(out, m);
		return;
	}
	if (is_next_run) {
		scoped_free char *title = text_format("%s%s%s: %s", m->run, *m->host ? " on " : "",
						      m->host, m->verdict);

		cli_print_field(title, 0);
		putchar('\n');
	}
	if (out->in_last_run == SHOWN_FOR_A_RUN + 1)
		printf("  and more, which --json lists\n");
	if (out->in_last_run > SHOWN_FOR_A_RUN)
		return;
	scoped_free char *line = text_format("  %s  %s %s, in %s", clock_format_brief(m->time).text,
					     m->kind, m->value, m->seen);

	cli_print_field(line, 0);
	putchar('\n');
}

static void print_coverage_json(const struct search_output *out)
{
	const struct coverage *coverage = out->search->coverage;
	json_t *missed = json_build("[]");

	map_each(&coverage->missed, const char *, reason) {
		if (json_array_size(missed) < MISSED_LISTED_MAX)
			json_push(missed,
				  json_build("{ss so}", "run", map_key(&coverage->missed, reason),
					     "reason", json_text(*reason)));
	}
	scoped_json json_t *rest =
		json_build("{so so so so}", "searched", json_count(coverage->searched),
			   "incomplete", json_count(coverage->incomplete), "not_searched",
			   json_count(coverage->missed.count), "not_searched_runs", missed);
	scoped_free char *text = json_line(rest);

	printf("%s\n],\n%s", out->rows.count ? "" : "{\"matches\": [", text + strlen("{"));
}

static void print_coverage(const struct search_output *out)
{
	const struct coverage *coverage = out->search->coverage;
	size_t shown = 0;

	if (out->matches)
		printf("%" PRIu64 " match%s in %" PRIu64 " run%s.", out->matches,
		       text_agreeing(out->matches, "", "es"), out->runs, text_plural(out->runs));
	else
		printf("No match.");
	printf(" Searched %" PRIu64 " run%s", coverage->searched, text_plural(coverage->searched));
	if (coverage->incomplete)
		printf(" (%" PRIu64 " with gaps, or failed)", coverage->incomplete);
	printf("; could not search %zu%s\n", coverage->missed.count,
	       coverage->missed.count ? ":" : ".");
	map_each(&coverage->reasons, const struct miss_reason, reason) {
		if (shown++ == REASONS_SHOWN_MAX) {
			printf("  and others, which --json lists\n");
			break;
		}
		printf("  %s", reason->first);
		if (reason->count > 1)
			printf(" and %" PRIu64 " more", reason->count - 1);
		printf(": ");
		cli_print_field(map_key(&coverage->reasons, reason), 0);
		putchar('\n');
	}
}

static bool is_wanted(void *context, const struct item *run)
{
	const struct search *search = context;
	scoped_json json_t *manifest = item_manifest(search->spool, run);

	return run_filter_takes(search->filter, run, json_get_time(manifest, "ended", NEVER));
}

static void note_attempt(void *context, const struct item *run, const struct err *why)
{
	const struct search *search = context;

	if (why)
		coverage_miss(search->coverage, run, why->text);
}

/* The indexes here are signed by this host, whoever sealed their bundles. */
static int search_here(const struct call *call, struct search *search, struct err *e)
{
	scoped_index_list struct index_list indexes = { 0 };
	scoped_keyring struct keyring given = { 0 };
	struct indexer indexer = {
		&call->config, &call->spool, cli_flag(call, "key") ? &given : NULL,
		note_attempt,  is_wanted,    search
	};

	cli_warn_of_no_state(call);
	if ((indexer.ring && cli_load_keyring(call, NULL, &given, e) < 0) ||
	    index_list_read(&indexes, &call->spool, e) < 0 ||
	    indexer_run(&indexer, &indexes, e) < 0)
		return -1;
	if (indexer.made) {
		spool_note_seal(&call->spool);
		if (index_list_read(&indexes, &call->spool, e) < 0)
			return -1;
	}
	if (indexes.count && cli_load_keyring(call, NULL, search->ring, e) < 0)
		return -1;
	keyring_add_own(search->ring, &call->spool);
	return search_local(search, &indexes, e);
}

static int run_search(const struct call *call, struct search asked, struct err *e)
{
	struct search *search = &asked;
	struct search_output out = { call, search, { "matches" } };

	search->listen = print_match;
	search->context = &out;
	if (!cli_flag(call, "remote")) {
		if (search_here(call, search, e) < 0)
			return -1;
	} else if (cli_load_keyring(call, NULL, search->ring, e) < 0 ||
		   search_remote(search, &call->config.store, e) < 0) {
		return -1;
	}
	(cli_flag(call, "json") ? print_coverage_json : print_coverage)(&out);
	return !out.matches && search->coverage->missed.count ? STATUS_LATER : STATUS_OK;
}

static int check_finding(const struct search_term *term, struct err *e)
{
	for (enum finding_kind kind = 0; term->is_finding && kind < FINDING_KINDS; kind++) {
		scoped_free char *key = term_key("finding", finding_kind_name(kind));

		if (text_equal(key, term->exact))
			return 0;
	}
	return term->is_finding ? err_usage(e, "there is no such kind of finding") : 0;
}

static int parse_terms(const struct call *call, struct search_term *terms, struct err *e)
{
	for (size_t i = 0; i < call->operand_count; i++) {
		scoped_free char *shown = text_escape(call->operands[i]);

		if (term_parse(call->operands[i], &terms[i], e) < 0 ||
		    check_finding(&terms[i], e) < 0)
			return err_wrap(e, "cannot search for '%.200s'", shown);
	}
	return 0;
}

static int search(struct call *call, struct err *e)
{
	scoped_free struct search_term *terms = mem_zeroed(call->operand_count, sizeof(*terms));
	scoped_run_filter struct run_filter filter = { 0 };
	scoped_keyring struct keyring ring = { 0 };
	scoped_coverage struct coverage coverage;
	struct search asked = { &call->spool,
				terms,
				call->operand_count,
				cli_flag(call, "all"),
				cli_flag(call, "rebuild"),
				&filter,
				&ring,
				&coverage };

	coverage_init(&coverage);
	const int result = parse_terms(call, terms, e) < 0 || cli_read_filter(call, &filter, e) < 0
				   ? -1
				   : run_search(call, asked, e);

	for (size_t i = 0; i < call->operand_count; i++)
		term_free(&terms[i]);
	return result;
}

const struct verb verb_search = {
	.name = "search",
	.operands = "TERM...",
	.operand_help =
		OPERANDS({ "TERM", "a name (.example.com for all below), an address or prefix, a "
				   "SHA-256, a JA4, a Community ID, the start of a URL, a port "
				   "(tcp/25), finding:KIND, or a label's KEY=VALUE" }),
	.summary = "Find the runs that met a name, an address or a file",
	.details = "Any one TERM makes a match. Exits 4 if it found nothing and could not search "
		   "every run.",
	.flags = FLAGS(
		{ "remote", NULL, "search the store, with every host's runs" }, { FLAG_SINCE },
		{ FLAG_UNTIL }, { "guest", "GLOB", "only these guests' runs; may be repeated" },
		{ FLAG_VERDICT }, { "all", NULL, "only runs that match every TERM" },
		{ "rebuild", NULL, "throw the cache away first" }, { FLAG_KEY }, { FLAG_JSON }),
	.operand_count = { 1, TERMS_MAX },
	.run = search,
};
