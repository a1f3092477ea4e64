#include "core/words.h"

#include <ctype.h>
#include <string.h>

#include "core/mem.h"

int words_split(const char *text, struct names *words, struct err *e)
{
	scoped_free char *word = mem_zeroed(strlen(text) + 1, 1);

	for (const char *at = text + strspn(text, " \t"); *at; at += strspn(at, " \t")) {
		char quote = '\0';
		size_t len = 0;

		for (; *at && (quote || !isblank((unsigned char)*at)); at++) {
			if (*at == quote)
				quote = '\0';
			else if (!quote && (*at == '"' || *at == '\''))
				quote = *at;
			else
				word[len++] = *at;
		}
		if (quote)
			return err_usage(e, "a %c is never closed", quote);
		word[len] = '\0';
		names_add(words, word);
	}
	return words->count ? 0 : err_usage(e, "the command is empty");
}
