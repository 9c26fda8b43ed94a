"""Real provider replies, from the folder that TOLLBOOK_RECORDINGS names. Without it there are none."""

import json
import os
from pathlib import Path

_folder = os.environ.get("TOLLBOOK_RECORDINGS")
_lines = (Path(_folder) / "replies.jsonl").read_bytes().splitlines() if _folder else []

RECORDINGS = {recording["id"]: recording for recording in map(json.loads, _lines)}
