"""What the sibling packages use beyond the public names. It promises users nothing."""

from modeleditor.internal import SIMPLIFY_RULES, array_of, numpy_type

from ._browser.finding import (
    BROWSER_VARIABLE,
    CHROME_OR_EDGE,
    CHROMIUM,
    NO_BROWSER,
    NO_PLAYWRIGHT,
    find_browser,
    has_playwright,
)
from ._browser.page import WEBNN_FLAGS, Page, PageCrash, WebError
from ._graph.lowering import lower_node
from ._interface.settings import declared_options
from ._operators import kernels
from ._simplifying import simplified
