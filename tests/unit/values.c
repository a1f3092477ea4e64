#include "tests/unit/unit.h"

#include <string.h>

#include "core/address.h"
#include "core/clock.h"
#include "core/mem.h"
#include "core/name.h"
#include "core/text.h"
#include "core/units.h"

TEST(sizes)
{
	static const struct {
		const char *text;
		uint64_t bytes;
	} good[] = { { "0", 0 },
		     { "4096", 4096 },
		     { "64MiB", 67108864 },
		     { "64 mib", 67108864 },
		     { "1.5GiB", 1610612736 },
		     { "2kB", 2000 },
		     { "2K", 2048 },
		     { "0.25M", 262144 } };
	static const char *const bad[] = { "",           "-1",      "MiB",
					   "1.5",        "1.000kB", "1,5GiB",
					   "1e3",        "64MiBs",  "18446744073709551616",
					   "99999999TiB" };
	struct err e;
	uint64_t bytes;

	for (size_t i = 0; i < ARRAY_LEN(good); i++) {
		assert_int_equal(units_size(good[i].text, &bytes, &e), 0);
		assert_int_equal(bytes, good[i].bytes);
	}
	for (size_t i = 0; i < ARRAY_LEN(bad); i++) {
		assert_int_equal(units_size(bad[i], &bytes, &e), -1);
		assert_int_equal(e.status, STATUS_USAGE);
	}
}

TEST(durations)
{
	struct err e;
	int64_t duration;

	assert_true(units_duration("240", &duration, &e) == 0 && duration == 240 * SECOND);
	assert_true(units_duration("1.5H", &duration, &e) == 0 && duration == 90 * MINUTE);
	assert_true(units_duration("500 ms", &duration, &e) == 0 && duration == SECOND / 2);
	assert_true(units_duration("30d", &duration, &e) == 0 && duration == 720 * HOUR);
	assert_int_equal(units_duration("36501d", &duration, &e), -1);
	assert_int_equal(units_duration("1h30m", &duration, &e), -1);
}

TEST(macs)
{
	static const char *const bad[] = { "",
					   "52:54:00:00:00",
					   "52:54:00:00:00:833",
					   "52:54-00:00:00:83",
					   "52:54:00:00:00:8g",
					   "01:00:5e:00:00:01",
					   "00:00:00:00:00:00" };
	struct mac mac;
	struct err e;

	assert_int_equal(mac_parse("BC-24-11-0A-0b-FF", &mac, &e), 0);
	assert_string_equal(mac_format(&mac, ':').text, "bc:24:11:0a:0b:ff");
	for (size_t i = 0; i < ARRAY_LEN(bad); i++)
		assert_int_equal(mac_parse(bad[i], &mac, &e), -1);
}

TEST(ips)
{
	struct ip ip;
	struct err e;

	assert_int_equal(ip_parse("[2001:DB8:0::7]", &ip, &e), 0);
	assert_string_equal(ip_format(&ip).text, "2001:db8::7");
	assert_int_equal(ip_parse("192.0.2.010", &ip, &e), -1);
	assert_int_equal(ip_parse("[192.0.2.1]", &ip, &e), -1);
	assert_int_equal(ip_parse("[", &ip, &e), -1);
}

TEST(names)
{
	static const char *const bad[] = { "", ".", "..", "../x", "a/b", "-x", ".x", "a b", "a\n" };
	char longest[NAME_LEN_MAX + 2] = { 0 };

	for (size_t i = 0; i < ARRAY_LEN(bad); i++)
		assert_false(name_is_valid(bad[i]));
	assert_true(name_is_valid(memset(longest, 'a', NAME_LEN_MAX)));
	assert_false(name_is_valid(memset(longest, 'a', NAME_LEN_MAX + 1)));
}

TEST(escaping)
{
	const uint8_t bytes[] = "a\x1b[2J\\\n\0\x9b\xe2\x80\xae";
	char out[sizeof(bytes) * TEXT_ESCAPE_GROWTH];

	text_escape_into(out, bytes, sizeof(bytes) - 1, "\n");
	assert_string_equal(out, "a\\x1b[2J\\\\\n\\x00\\x9b\\xe2\\x80\\xae");
	text_escape_into(out, (const uint8_t *)"\\x1b\x1b", 5, "\\");
	assert_string_equal(out, "\\x1b\\x1b");
}

TEST(times)
{
	assert_string_equal(clock_format(1798188813 * SECOND + 42000).text,
			    "2026-12-25T08:53:33.000042Z");
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(sizes), cmocka_unit_test(durations),
					    cmocka_unit_test(macs),  cmocka_unit_test(ips),
					    cmocka_unit_test(names), cmocka_unit_test(escaping),
					    cmocka_unit_test(times) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
