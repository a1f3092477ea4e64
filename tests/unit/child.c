/* The parent's side of a confined child. This program is also the child, by its first argument. */
#include "core/process/child.h"

#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "core/clock.h"
#include "core/text.h"
#include "unit.h"

struct heard {
	char text[64];
	int exits;
};

static bool on_message(void *owner, const char *data, size_t len)
{
	struct heard *heard = owner;
	const size_t used = strlen(heard->text);

	assert_int_equal(heard->exits, 0);
	text_put(heard->text + used, sizeof(heard->text) - used, "%.*s;", (int)len, data);
	return !text_equal(data, "nonsense");
}

static void on_end(void *owner)
{
	((struct heard *)owner)->exits++;
}

static struct heard run(const char *verb, int64_t timeout, struct child *child)
{
	const struct child_kind kind = { verb, "the test's child", 1, on_message, on_end };
	struct heard heard = { 0 };
	struct err e;

	assert_int_equal(
		child_run(child, &(struct child_launch){ &kind, &heard, "", NULL, 0, timeout }, &e),
		0);
	assert_int_equal(heard.exits, 1);
	return heard;
}

TEST(its_messages_come_before_its_exit)
{
	struct child child;
	const struct heard heard = run("speak", MINUTE, &child);

	assert_string_equal(heard.text, "one;two;");
	assert_true(child.succeeded);
}

TEST(one_that_lets_its_deadline_pass_is_killed)
{
	struct child child;

	run("hang", SECOND, &child);
	assert_false(child.succeeded);
	assert_string_equal(child.end.text, "killed by SIGKILL");
}

TEST(one_that_breaks_its_protocol_is_killed)
{
	struct child child;
	const struct heard heard = run("babble", NEVER, &child);

	assert_string_equal(heard.text, "nonsense;");
	assert_false(child.succeeded);
}

TEST(its_last_words_are_kept_as_text)
{
	struct child child;

	run("fail", MINUTE, &child);
	assert_false(child.succeeded);
	assert_string_equal(child.end.text, "exit status 3: no \\x1b[2J");
}

TEST(it_inherits_no_descriptor_and_no_environment)
{
	const int secret = fcntl(STDOUT_FILENO, F_DUPFD, 40);
	struct child child;

	assert_int_equal(secret, 40);
	run("look", MINUTE, &child);
	assert_true(child.succeeded);
	close(secret);
}

static bool say(const char *text)
{
	return write(CHILD_CHANNEL, text, strlen(text)) > 0;
}

static int act(const char *verb)
{
	if (text_equal(verb, "speak"))
		return say("one") && say("two") ? 0 : 1;
	if (text_equal(verb, "look"))
		return fcntl(40, F_GETFD) >= 0 || environ[0];
	if (text_equal(verb, "fail"))
		return fputs("no \033[2J\n", stderr) < 0 ? 1 : 3;
	if (text_equal(verb, "babble") && say("nonsense"))
		say("more");
	return pause();
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(its_messages_come_before_its_exit),
		cmocka_unit_test(one_that_lets_its_deadline_pass_is_killed),
		cmocka_unit_test(one_that_breaks_its_protocol_is_killed),
		cmocka_unit_test(its_last_words_are_kept_as_text),
		cmocka_unit_test(it_inherits_no_descriptor_and_no_environment),
	};

	if (argc > 1)
		_exit(act(argv[1]));
	return cmocka_run_group_tests(tests, NULL, NULL);
}
