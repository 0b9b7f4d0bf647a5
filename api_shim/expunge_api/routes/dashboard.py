"""The dashboard's page and its files. They hold no data, so they need no token."""

import hashlib
from functools import cache
from pathlib import Path

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

router = APIRouter(prefix="/dashboard", include_in_schema=False)

STATIC = Path(__file__).parents[1] / "static"
# Not from `mimetypes`, which reads the machine's own tables: with nosniff, a wrong type is a blank page.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",  # even if the scripts fail, no form puts its fields into a URL
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",  # the browser refuses to parse any string as HTML
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # so that an upgrade never mixes old modules with new ones
}


@cache
def _files() -> dict[str, bytes]:
    """Requests are looked up here, so a caller's path never reaches the file system."""
    paths = (path for path in STATIC.rglob("*") if path.suffix in _TYPES)
    return {path.relative_to(STATIC).as_posix(): path.read_bytes() for path in paths}


def _serve(request: Request, name: str) -> Response:
    content = _files().get(name)
    if content is None:
        raise HTTPException(404)
    headers = _HEADERS | {"ETag": f'"{hashlib.sha256(content).hexdigest()[:16]}"'}
    if headers["ETag"] in request.headers.get("If-None-Match", ""):
        return Response(status_code=304, headers=headers)
    return Response(content, headers=headers, media_type=_TYPES[Path(name).suffix])


@router.get("")
async def read_page(request: Request) -> Response:
    return _serve(request, "index.html")


@router.get("/{name:path}")
async def read_file(request: Request, name: str) -> Response:
    if name in ("", "index.html"):
        # The page's links are relative, and so is this, which lets both work behind a path prefix.
        return RedirectResponse("../dashboard")
    return _serve(request, name)
