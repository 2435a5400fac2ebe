from urllib.parse import unquote, urlsplit

import pytest

from tests.docs.pages import PAGES, ROOT, blocks, name_of, tokens


def local_links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    targets = (urlsplit(each.attrs.get("href") or each.attrs.get("src") or "") for each in inline)
    return [(page.parent / unquote(t.path)).resolve() for t in targets if t.path and not t.scheme]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    assert [path for path in local_links(page) if not path.exists()] == []


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_no_block_escapes_being_run_by_its_language(page):
    aliases = {"", "sh", "shell", "console", "zsh", "py", "python3", "pycon"}
    assert [block.line for block in blocks(page) if block.language in aliases] == []


def test_every_page_of_the_manual_is_linked_to():
    linked = {path for page in PAGES for path in local_links(page)}
    manual = (page for page in PAGES if page.is_relative_to(ROOT / "docs"))
    assert [name_of(page) for page in manual if not {page, page.parent} & linked] == []
