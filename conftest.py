"""pytest configuration. It is in the root directory so that it also applies to doctests."""

import doctest
import os
import sys

import pytest

# Set before numba is imported, so that every kernel runs with bounds checks.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")
os.environ["MPLBACKEND"] = "Agg"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip a test that fails with the error of `import_extra`."""
    try:
        return (yield)
    except (ModuleNotFoundError, doctest.UnexpectedException) as error:
        cause = error.exc_info[1] if isinstance(error, doctest.UnexpectedException) else error
        if isinstance(cause, ModuleNotFoundError) and "' extra;" in str(cause):
            pytest.skip(str(cause))
        raise


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return fail_skips_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return fail_skips_in_ci((yield))


def fail_skips_in_ci(report):
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"every test must run in CI, but this one skipped: {report.longrepr}"
    return report
