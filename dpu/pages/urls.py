"""One reading of a URL for pages, links and seeds.

A URL has three forms: as it was written, normalised (`normalise`), which is a page's address, and
loose (`loosen`), by which links find their targets.
"""

import re
from string import hexdigits
from urllib.parse import quote, unquote

import ada_url

MAX_URL_CHARACTERS = 2**16
ANY_HOST = "https://"  # as a base: each folder that is named like a host holds that site

_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
_HALF_AN_ESCAPE = re.compile(r"%[0-9A-Fa-f]?\Z")
_UNRESERVED = re.compile(r"[A-Za-z0-9._~-]")
_TRACKING = re.compile(
    r"(utm_[a-z_]+|gclid|gbraid|wbraid|dclid|fbclid|msclkid|yclid|igshid|mc_cid|mc_eid|_ga|_gl)(=|$)",
    re.IGNORECASE,
)
# Most URLs on the web need no change, and seeing that is several times cheaper than parsing them.
PLAIN_HOST = r"(?:(?!xn--)[a-z0-9-]++\.)++[a-z]++(?=/)"
_ALREADY_NORMAL = re.compile(rf"https?://{PLAIN_HOST}(?:/(?!\.)[A-Za-z0-9_.~-]*+)++")
FRONT_PAGES = ("", "index.html", "index.htm", "index.php")
_STARTS_WITH_HOST = re.compile(r"//|[\w-]+(\.[\w-]+)+(:\d+)?([/?#]|$)")
_HOST_FOLDER = re.compile(
    r"((?:[a-z0-9-]+\.)+(?:[a-z]{2}|com|org|net|edu|gov|mil|int|info|biz|dev|app|blog|news|wiki"
    r"|site|shop|tech|online|xyz|example|test)|localhost|\d+(?:\.\d+){3})(:\d+)?"
)
_LOGIN = re.compile(r"^[^/]*@")
_ROUTE = re.compile(r"#(?:!/?+|/)[^?#]")
_HOST = re.compile(r"\w+://(?:[^/@]*@)?(?:www\.)?(\[[^]]*]|[^/:]+)")
_URL_TERM = re.compile(r"[^\W\d_]+|\d+")


def normalise(url: str, base: str | None = None) -> str | None:
    """Return the form in which two spellings of an address are equal, or None if it is no page's.

    This is the WHATWG form (case of the host, default ports, dot segments, international names)
    without tracking parameters, with percent-escapes written one way, and without the fragment
    unless that is a single-page application's route, such as `#/guide` or `#!guide`.
    """
    if len(url) > MAX_URL_CHARACTERS:
        return None
    if _ALREADY_NORMAL.fullmatch(url):
        return url
    try:
        # Without a base, the URL is its own: the cheapest call that ada offers.
        href = ada_url.join_url(base or url, url)
    except ValueError:
        return None
    if not href.startswith(("http://", "https://", "file://", "ftp://")):
        return None
    href = without_anchor(href)
    if "%" in href:
        href = _ESCAPE.sub(_one_escape, href)
    return "#".join(map(_without_tracking, href.split("#"))) if "?" in href else href


def without_anchor(url: str) -> str:
    """Drop a fragment that names a place in the page. A route stays, less any anchor in it."""
    page, _, fragment = url.partition("#")
    return f"{page}#{fragment.partition('#')[0]}" if _ROUTE.match(url, len(page)) else page


def link_target(href: str, base: str | None) -> str | None:
    """Return the loose form of a link's target, or None if it names only an anchor, or no page."""
    url = normalise(href, base) if (href := without_anchor(href)) else None
    return url and loosen(url)


def address_of(written: str) -> str | None:
    """Normalise the URL of a page or a seed, which people also write without its scheme."""
    if address := normalise(written):
        return address
    written = written.strip()[: MAX_URL_CHARACTERS + 1]
    if _STARTS_WITH_HOST.match(written):
        return normalise(f"http://{written.lstrip('/')}")
    return normalise(written, "file:///") if written else None


def address_of_path(relative_path: str) -> str:
    """Give a file in a folder of HTML an address, against which its relative links resolve."""
    return "file:///" + quote(relative_path, errors="replace")


def url_of_path(relative_path: str, base: str) -> str:
    """Give the URL of a file in a copy of a site, if any. wget names the top folder by the host."""
    if base in ("", ANY_HOST):
        if not is_host(relative_path.partition("/")[0]) or "/" not in relative_path:
            return ""
        base = ANY_HOST
    path, mark, query = relative_path.partition("?")
    path = quote(path, safe="/:@!$&'()*+,;=", errors="replace")
    query = quote(query.removesuffix(".html"), safe="/:@!$&'()*+,;=?%[]", errors="replace")
    return f"{base if base.endswith('/') else base + '/'}{path}{mark}{query}"


def is_host(folder: str) -> bool:
    return bool(_HOST_FOLDER.fullmatch(folder))


def loosen(normal_url: str) -> str:
    """Drop what sites and the people who link to them use interchangeably.

    That is the scheme, a login, `www.`, and a final slash or `index.html`.
    """
    if "#" in normal_url:
        page, _, route = normal_url.partition("#")
        return f"{loosen(page)}#/{route.lstrip('!').strip('/')}"
    if "@" in normal_url:
        normal_url = "://" + _LOGIN.sub("", normal_url.partition("://")[2])
    path, mark, query = normal_url.partition("://")[2].removeprefix("www.").partition("?")
    folder, _, name = path.rpartition("/")
    return (folder if name in FRONT_PAGES else path) + mark + query


def host_of(written: str) -> str:
    """Return the host without `www.` or a port, or an empty string if it is no web address."""
    found = _HOST.match(address_of(written) or "")
    return found[1] if found else ""


def terms_of(normal_url: str) -> str:
    """Write the `url` view as text: the address's words and numbers, and terms for its shape."""
    rest = normal_url.partition("://")[2]
    path, _, query = rest.partition("?")
    terms = _URL_TERM.findall(unquote(rest))
    terms.append(f"0depth{min(path.count('/'), 8)}")
    if path.endswith("/"):
        terms.append("0folder")
    if "~" in path:
        terms.append("0tilde")
    if query:
        terms.append("0query")
    return " ".join(terms)


def _without_tracking(url: str) -> str:
    path, _, query = url.partition("?")
    query = "&".join(part for part in query.split("&") if part and not _TRACKING.match(part))
    return f"{path}?{query}" if query else path


def _one_escape(match: re.Match[str]) -> str:
    character = chr(int(match[0][1:], 16))
    # After a stray percent sign, a digit would make an escape that the URL did not have.
    stray = _HALF_AN_ESCAPE.search(match.string, max(match.start() - 2, 0), match.start())
    if stray and character in hexdigits:
        return match[0].upper()
    return character if _UNRESERVED.match(character) else match[0].upper()
