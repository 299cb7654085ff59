"""Where the daemon is, and the token for it."""

import os
from pathlib import Path

from ._errors import SandboxError


def daemon_url(given: str | None) -> str:
    url = (given or os.environ.get("SANDBOX_URL", "")).strip() or "http://127.0.0.1:8080"
    if "://" not in url:
        url = f"http://{url}"
    return url.rstrip("/")


def api_token(given: str | None) -> str:
    token = given or os.environ.get("SANDBOX_API_TOKEN")
    if not token and (path := os.environ.get("SANDBOX_API_TOKEN_FILE")):
        token = Path(path).read_text("utf-8-sig")
    token = (token or os.environ.get("SANDBOX_RUN_TOKEN", "")).strip()
    if not token:
        raise SandboxError("set SANDBOX_API_TOKEN to the daemon's token")
    # The HTTP library would quote such a token in its own error.
    if not (token.isascii() and token.isprintable()):
        raise SandboxError("the token has a character that no HTTP header can hold")
    return token
