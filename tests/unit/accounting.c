#include "tests/unit/unit.h"

#include "capture/host/link_counter.h"
#include "core/clock.h"
#include "core/json.h"
#include "evidence/gaps.h"

static struct link_counter new_link(uint64_t crossed_before_reading, bool usable)
{
	struct link_counter counter = { 0 };

	link_counter_begin(&counter, 0, usable);
	link_counter_bound(&counter, crossed_before_reading, false);
	return counter;
}

static void expect(struct link_counter *counter, uint64_t before_cut, uint64_t after_cut,
		   uint64_t accounted, uint64_t count, bool estimate)
{
	link_counter_read(counter, before_cut);
	link_counter_mark(counter);
	link_counter_read(counter, after_cut);
	const struct shortfall shortfall = link_counter_settle(counter, accounted, 0);

	assert_int_equal(shortfall.count, count);
	assert_int_equal(shortfall.estimate, estimate);
}

TEST(a_quiet_end_gives_the_exact_loss_once)
{
	struct link_counter counter = new_link(9, true);

	expect(&counter, 100, 100, 96, 4, false);
	expect(&counter, 200, 200, 196, 0, false);
}

TEST(early_frames_that_were_all_kept_are_no_gap)
{
	struct link_counter counter = new_link(9, true);

	expect(&counter, 100, 100, 100, 0, false);
}

TEST(a_busy_end_cannot_hide_a_late_bind)
{
	struct link_counter late = new_link(4, true);
	struct link_counter timely = new_link(0, true);

	expect(&late, 100, 500, 300, 4, true);
	expect(&timely, 100, 500, 300, 0, false);
}

TEST(an_adopted_link_cannot_hide_its_successors_loss)
{
	struct link_counter counter = { 0 };

	link_counter_begin(&counter, 1000, true);
	link_counter_bound(&counter, 1005, true);
	link_counter_read(&counter, 1100);
	link_counter_end(&counter, true);
	link_counter_begin(&counter, 0, true);
	link_counter_bound(&counter, 2, false);
	expect(&counter, 10, 10, 100 + 8, 2, true);
}

TEST(a_link_gone_before_the_bind_and_without_counters_is_a_gap)
{
	struct link_counter counter = { 0 };

	link_counter_begin(&counter, 0, true);
	link_counter_missed(&counter);
	link_counter_end(&counter, false);
	expect(&counter, 0, 0, 0, 0, true);
}

TEST(one_bundles_losses_do_not_cover_for_the_next)
{
	struct link_counter counter = new_link(0, true);

	assert_int_equal(link_counter_settle(&counter, 0, 1274).count, 0);
	link_counter_begin(&counter, 0, true);
	link_counter_bound(&counter, 500, false);
	link_counter_mark(&counter);
	const struct shortfall shortfall = link_counter_settle(&counter, 0, 1274);

	assert_int_equal(shortfall.count, 500);
	assert_false(shortfall.estimate);
}

TEST(a_filter_makes_no_false_gap)
{
	struct link_counter counter = new_link(0, false);

	expect(&counter, 100, 100, 3, 0, false);
}

TEST(gaps_merge_and_stay_bounded_without_losing_counts)
{
	scoped_json json_t *gaps = json_build("[]");
	uint64_t total = 0;

	gaps_add(gaps, &(struct gap){ GAP_RING_OVERFLOW, "tap0", 0, SECOND, 5 });
	gaps_add(gaps, &(struct gap){ GAP_RING_OVERFLOW, "tap0", SECOND, 2 * SECOND, 5 });
	gaps_add(gaps, &(struct gap){ GAP_RING_OVERFLOW, "tap1", SECOND, 2 * SECOND, 5 });
	assert_int_equal(json_array_size(gaps), 2);
	for (int64_t i = 1; i <= 1000; i++)
		gaps_add(gaps, &(struct gap){ GAP_RING_OVERFLOW, "tap0", i * HOUR, i * HOUR, 1 });
	assert_int_equal(json_array_size(gaps), GAPS_LISTED);
	for (size_t i = 0; i < GAPS_LISTED; i++)
		total += json_get_count(json_array_get(gaps, i), "count");
	assert_int_equal(total, 1015);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_quiet_end_gives_the_exact_loss_once),
		cmocka_unit_test(early_frames_that_were_all_kept_are_no_gap),
		cmocka_unit_test(a_busy_end_cannot_hide_a_late_bind),
		cmocka_unit_test(an_adopted_link_cannot_hide_its_successors_loss),
		cmocka_unit_test(a_link_gone_before_the_bind_and_without_counters_is_a_gap),
		cmocka_unit_test(one_bundles_losses_do_not_cover_for_the_next),
		cmocka_unit_test(a_filter_makes_no_false_gap),
		cmocka_unit_test(gaps_merge_and_stay_bounded_without_losing_counts)
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
