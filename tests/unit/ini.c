#include "tests/unit/unit.h"

#include <string.h>

#include "core/config/ini.h"
#include "core/mem.h"
#include "core/text.h"

static char seen[2 * INI_LINE_MAX];
static struct err error;

static int collect(void *context, const struct ini_entry *entry, struct err *e)
{
	const size_t used = strlen(seen);

	(void)context, (void)e;
	if (entry->key)
		text_put(seen + used, sizeof(seen) - used, "%s=%s|", entry->key, entry->value);
	else
		text_put(seen + used, sizeof(seen) - used, "[%s/%s]", entry->section,
			 entry->argument);
	return 0;
}

static const char *read_bytes(const char *data, size_t len)
{
	seen[0] = '\0';
	return ini_visit("f", data, len, collect, NULL, &error) < 0 ? error.text : seen;
}

#define READ(literal) read_bytes(literal, sizeof(literal) - 1)

TEST(saved_any_way)
{
	const char *clean = "[guest/Vm]a=1|b=x y|";

	assert_string_equal(READ("[guest Vm]\na = 1\nb = x y\n"), clean);
	assert_string_equal(READ("\xef\xbb\xbf[guest Vm]\r\na = 1\r\nb = x y"), clean);
	assert_string_equal(READ("[guest Vm]\ra = 1\rb = x y\r"), clean);
	assert_string_equal(READ("  [ GUEST\t\"Vm\" ] ; c\n\tA=1\t# c\n    B: 'x y' ; c\n"), clean);
	assert_string_equal(READ("[guest\xc2\xa0Vm]# c\na\xc2\xa0=\xc2\xa0"
				 "1\nb = \"x\xc2\xa0y\"\n"),
			    clean);
	assert_string_equal(READ("\xff\xfe[\0s\0]\0\n\0a\0=\0\xe9\0"), "[s/]a=\xc3\xa9|");
}

TEST(comment_marks_inside_values)
{
	assert_string_equal(READ("[s]\na = x#1;2\nb = \"x # y\" # c\nc = it's # c"),
			    "[s/]a=x#1;2|b=x # y|c=it's|");
}

TEST(long_lines_are_whole_or_refused)
{
	scoped_free char *fits = text_format("[s]\na=%0*d\n", INI_LINE_MAX - 2, 7);
	scoped_free char *too_long = text_format("[s]\na=%0*d\n", INI_LINE_MAX - 1, 7);

	assert_int_equal(strlen(read_bytes(fits, strlen(fits))), strlen("[s/]|") + INI_LINE_MAX);
	assert_true(text_starts(read_bytes(too_long, strlen(too_long)), "f:2: the line is longer"));
}

TEST(errors_name_the_line)
{
	assert_true(text_starts(READ("\r\n\r\na = 1"), "f:3: 'a = 1' stands before"));
	assert_true(text_starts(READ("[s]\nword"), "f:2: cannot read 'word'"));
	assert_true(text_starts(READ("[s"), "f:1: a section line"));
	assert_true(text_starts(READ("[s]\na = 1\0\nb = 2"), "f:2: this is not text"));
	assert_int_equal(error.status, STATUS_USAGE);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(saved_any_way),
					    cmocka_unit_test(comment_marks_inside_values),
					    cmocka_unit_test(long_lines_are_whole_or_refused),
					    cmocka_unit_test(errors_name_the_line) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
