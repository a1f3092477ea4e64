#include "report/collect/exchanges.h"

#include <strings.h>

#include "core/mem.h"
#include "core/text.h"
#include "core/url_path.h"

#define HTTP_PATH 2

struct exchange {
	struct exchange *next;
	struct sighting sighting;
	const char *texts[OBSERVATION_TEXTS];
	bool has_referer;
	size_t size;
	char copies[];
};

static bool hides_secrets(const struct exchanges *all)
{
	return all->decrypted && all->tables->hides_secrets;
}

static enum request_method method_of(const struct exchange *x)
{
	if (!x)
		return METHOD_NONE;
	if (strcasecmp(x->texts[1], "HEAD") == 0)
		return METHOD_HEAD;
	return strcasecmp(x->texts[1], "CONNECT") == 0 ? METHOD_CONNECT : METHOD_OTHER;
}

static void settle_oldest(struct exchanges *all, const struct http_response *response)
{
	scoped_free struct exchange *x = all->oldest;
	const struct destination *d = x->sighting.destination;

	all->oldest = x->next;
	all->count--;
	all->bytes -= x->size;
	x->sighting.response = response;

	const struct observation *row = tables_see(all->tables, &x->sighting);

	/* A page asks for its parts again with every visit. */
	if (row && d && !d->excuse && !x->has_referer && method_of(x) != METHOD_CONNECT)
		tables_add_contact(all->tables, &(struct contact){ d, row, x->sighting.mark.time,
								   x->sighting.mark.frame });
}

void exchanges_ask(struct exchanges *all, const struct http_request *request,
		   struct destination *destination, const struct mark *mark)
{
	size_t size = sizeof(struct exchange);

	for (size_t i = 0; i < OBSERVATION_TEXTS; i++)
		size += strlen(request->texts[i]) + 1;

	struct exchange *x = mem_zeroed(1, size);
	char *copy = x->copies;

	x->sighting = (struct sighting){ OBSERVATION_HTTP,
					 x->texts,
					 destination,
					 *mark,
					 all->guest_port,
					 .order = tables_next_order(all->tables),
					 .decrypted = all->decrypted };
	x->has_referer = request->has_referer;
	x->size = size;
	for (size_t i = 0; i < OBSERVATION_TEXTS; i++) {
		x->texts[i] = copy;
		const char *end = stpcpy(copy, request->texts[i]);

		if (i == HTTP_PATH && hides_secrets(all))
			url_cut_secrets(copy);
		copy += end - copy + 1;
	}
	if (all->oldest)
		all->newest->next = x;
	else
		all->oldest = x;
	all->newest = x;
	all->bytes += size;
	if (++all->count > EXCHANGES_MAX)
		settle_oldest(all, NULL);
}

static enum request_method on_asked(void *context)
{
	const struct exchanges *all = context;

	return method_of(all->oldest);
}

/* Pages have more kinds of media than content.h knows, such as pieces of a video. */
static bool is_part_of_a_page(const struct exchange *x, const char *type)
{
	return x->has_referer && (text_starts(type, "image/") || text_starts(type, "video/") ||
				  text_starts(type, "audio/") || text_starts(type, "font/"));
}

static void on_answered(void *context, const struct http_response *response)
{
	struct exchanges *all = context;

	if (!all->oldest)
		return;

	struct http_response taken = *response;

	if (taken.body.content == CONTENT_OPAQUE && is_part_of_a_page(all->oldest, taken.type.text))
		taken.body.content = CONTENT_KNOWN;
	if (hides_secrets(all))
		url_cut_secrets(taken.location.text);
	settle_oldest(all, &taken);
}

struct response_observer exchanges_observer(struct exchanges *all, struct http_bodies *bodies)
{
	return (struct response_observer){ on_asked, on_answered, all, bodies };
}

void exchanges_finish(struct exchanges *all)
{
	while (all->oldest)
		settle_oldest(all, NULL);
}
