"""`pytest -p tests.plugins.forbid_skips` fails every skip, but for lack of the real corpora.

CI installs all else that the tests need, so a skip there means that something went untested.
"""

import pytest

NO_REAL_CORPORA = "needs real corpora: set ASRFLOW_TEST_DATA"


def _fail_if_skipped(report):
    if report.skipped and not hasattr(report, "wasxfail"):
        *_, reason = report.longrepr
        if NO_REAL_CORPORA not in reason:
            report.outcome, report.longrepr = "failed", f"No test may skip here. {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped((yield))
