"""The model of a driver as one web page, which needs no other file and no network."""

from __future__ import annotations

import base64
import hashlib
import json
import re
from pathlib import Path

from cupatch.analysis.model import Driver

_TEMPLATE = Path(__file__).with_name("page.html")


def page(driver: Driver) -> str:
    """Names reach the page as data, and its script only ever shows them as text."""
    template = _TEMPLATE.read_text(encoding="utf-8")
    script = re.findall(r"<script>(.*?)</script>", template, re.DOTALL)[0]
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    model = json.dumps(driver.to_json(), separators=(",", ":")).replace("<", "\\u003c")
    return template.replace("SCRIPT_DIGEST", digest).replace("DRIVER_MODEL", model)
