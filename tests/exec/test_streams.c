/* Races between streams, in graphs and with the host, and what their reports say. */
#include "base/util.h"
#include "tests/exec/programs.h"
#include "tests/support/test.h"

static const struct race {
    const char *name, *report;
} races[] = {
    {"kernels", "two uses of 128 bytes"},
    {"early_event", "written by a fill on stream #2"},
    {"default", "written by a fill on the default stream"},
    {"copy_back", "read by a copy on the default stream"},
    {"interleaved", "at offset 248 in allocation #"},
    {"columns", "at offset 31 in allocation #"},
    {"atomics", "two uses of 4 bytes"},
    {"constant", "in a variable (4 bytes)"},
    {"free", "written by its release on stream #2"},
    {"host_wait", "between streams"},
    {"captured", "in node 1 of a graph"},
    {"built", "read by a copy in node 0 of a graph"},
    {"pinned_read", "read by the host"},
    {"pinned_write", "written by the host"},
    {"managed", "at offset 8124 in allocation #"},
    {"variable", "with the host"},
    {"flag", "with the host"},
    {"last_page", "at offset 4996 in allocation #"},
    {"slots", "at offset 128 in allocation #"},
    {"double_buffer", "at offset 5000 in allocation #"},
};

/* "streams.cu:N," for the line that ends with this comment. */
static const char *line_marked(const char *mark)
{
    test_output found = test_run("grep -n '// %s$' tests/exec/programs/streams.cu", mark);
    ASSERT_EXIT(found, 0);
    return test_format("streams.cu:%.*s,", (int)strcspn(found.out, ":"), found.out);
}

static void assert_quiet(test_output run)
{
    ASSERT_EXIT(run, 0);
    ck_assert_str_eq(run.out, "passed\n");
    ck_assert_str_eq(run.err, "");
}

TEST(a_missing_wait_is_reported_and_a_present_one_is_not)
{
    const char *program = program_build("streams", "-arch=sm_75 -g streams.cu");
    if (!program)
        return;
    for (const struct race *race = races; race < races + T4_COUNT(races); race++) {
        test_output run = test_run("t4 exec '%s' %s", program, race->name);
        ck_assert_msg(run.exit_status == 1 && strstr(run.err, "data race"), "%s: %d, %.900s",
                      race->name, run.exit_status, run.err);
        ASSERT_CONTAINS(run.err, race->report);
        assert_quiet(test_run("t4 exec '%s' %s ordered", program, race->name));
    }
    assert_quiet(test_run("t4 exec '%s' busy_page", program));
    assert_quiet(test_run("t4 exec --allow-races '%s' kernels", program));
    assert_quiet(test_run("t4 exec --allow-races '%s' pinned_read", program));

    test_output run = test_run("t4 exec '%s' kernels", program);
    ASSERT_CONTAINS(run.err, line_marked("first"));
    ASSERT_CONTAINS(run.err, line_marked("second"));
    ASSERT_CONTAINS(run.err, line_marked("allocates"));

    assert_quiet(test_run("t4 exec --allow %s '%s' kernels", line_marked("second"), program));

    run = test_run("t4 exec '%s' crash", program);
    ASSERT_EXIT(run, 139);

    run = test_run("t4 exec '%s' half_written", program);
    ASSERT_EXIT(run, 0);
    ASSERT_CONTAINS(run.err, "nothing wrote 64 of 256 bytes");
    ASSERT_CONTAINS(run.err, "at offset 192");
    assert_quiet(test_run("t4 exec '%s' half_written ordered", program));
}
