"""The report.json in an output folder, whichever flow wrote it."""

import json
from pathlib import Path
from typing import Any

from tinykiln.base.errors import InputError, check_version
from tinykiln.base.filenames import REPORT_FILE

REPORT_VERSION = 1


def read_report(folder: Path) -> dict[str, Any]:
    path = folder / REPORT_FILE
    try:
        report: dict[str, Any] = json.loads(path.read_bytes())
        check_version(path, report["format_version"], REPORT_VERSION)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise damaged_report(folder) from None
    return report


def damaged_report(folder: Path) -> InputError:
    return InputError(f"{folder / REPORT_FILE} is missing or damaged. Run its command again.")
