"""Writes the blocking client, `_sync`, from the asynchronous one. `../generate.sh` runs it."""

import re
import sys
from pathlib import Path

HEADER = "# Generated from ../_async by make_sync.py. Do not edit.\n"
REPLACEMENTS = {
    r"\b(async|await) ": "",
    r"\bAsync(?=[A-Z])": "",
    r"\basync_": "",
    r"\ba(close|closing|read|iter_raw)\b": r"\1",
    r"__a(enter|exit)__": r"__\1__",
    r"websockets\.asyncio": "websockets.sync",
}

package = Path(sys.argv[1])
for source in (package / "_async").glob("*.py"):
    text = "" if source.name == "__init__.py" else source.read_text()
    for pattern, replacement in REPLACEMENTS.items():
        text = re.sub(pattern, replacement, text)
    (package / "_sync" / source.name).write_text(HEADER + text)
