"""Fail if a JUnit report from Windows has too many tests skipped for the platform."""

import re
import sys
from xml.etree import ElementTree

MAX_SKIP_COUNT = 15
PLATFORM_INDEPENDENT_REASON = re.compile(
    r"CUDA|published|shared|fashion-mnist|test controls|observ|profile has no"
)
"""Missing hardware or data. Every other reason counts, so that no skip goes unnoticed."""


def list_platform_skips(report_path: str) -> list[str]:
    """Return the name and reason of each test that was skipped for being on Windows."""
    return [
        f"{case.get('classname')}.{case.get('name')}: {skip.get('message')}"
        for case in ElementTree.parse(report_path).iter("testcase")
        for skip in case.iter("skipped")
        if skip.get("type") != "pytest.xfail"
        and not PLATFORM_INDEPENDENT_REASON.search(skip.get("message", ""))
    ]


if __name__ == "__main__":
    skips = list_platform_skips(sys.argv[1])
    print(
        *skips, f"Skipped for being on Windows: {len(skips)} of {MAX_SKIP_COUNT} allowed.", sep="\n"
    )
    sys.exit(len(skips) > MAX_SKIP_COUNT)
