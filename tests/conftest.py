"""Ends a run of pytest with the line that tools/tally reads."""


def pytest_unconfigure(config):
    stats = config.pluginmanager.get_plugin("terminalreporter").stats
    passed, failed, errors, skipped = (
        stats.get(outcome, []) for outcome in ("passed", "failed", "error", "skipped")
    )
    for reason in sorted({report.longrepr[2] for report in skipped}):
        print("SKIP", reason.removeprefix("Skipped: "))
    print(f"{len(passed)} passed, {len(failed) + len(errors)} failed, {len(skipped)} skipped")
