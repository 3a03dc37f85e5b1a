"""The parameters of a link that are not settings: what the page displays, and what trackers append."""

import re
from collections.abc import Iterable, Mapping

VERSION_PARAMETER = "v"
VIEW_PARAMETER = "view"
TAB_PARAMETER = "tab"

# Any other unknown name is an error, because ignoring a mistyped setting would silently give other numbers.
_TRACKER_NAME = re.compile(
    r"_.+"  # _ga, _gl, _hsenc, __s
    r"|(utm|mtm|pk|piwik|matomo|mc|ml|hsa|ga|gad|fb|sc|ck|li|oly|vero|itm|trk|ref|at|wt)[_.].+"
    r"|\w*(cl[ic]*k?_?id|braid|shid|ltid|[a-z_]cid|mpid|_id|_tok|track\w*)"  # gclid, wbraid, igshid, mkt_tok
    r"|ref|referr?er|source|src|si|trk|epik|igsh|cid|usp|xtor",
    re.IGNORECASE,
)


def is_tracker(name: str) -> bool:
    """Whether `name` is that of a parameter that mail clients, chat tools and analytics add to links."""
    return bool(_TRACKER_NAME.fullmatch(name))


def remove_trackers(pairs: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """The (name, text) `pairs` of a query string without those of trackers, even one appended after a second `?`."""
    return [(name, _strip_appended_query(text)) for name, text in pairs if not is_tracker(name)]


def add_display_parameter(query: Mapping[str, str], name: str, value: str) -> dict[str, str]:
    """`query` with `name` before its version, which stays last. Only a complete link gets it, and no empty `value`."""
    if not value or VERSION_PARAMETER not in query:
        return dict(query)
    others = {key: text for key, text in query.items() if key != VERSION_PARAMETER}
    return others | {name: value, VERSION_PARAMETER: query[VERSION_PARAMETER]}


def _strip_appended_query(text: str) -> str:
    match = re.fullmatch(r"([\w-]+)\?([\w.]+)=.*", text)
    return match[1] if match and is_tracker(match[2]) else text
