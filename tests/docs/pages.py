"""The manual's pages, and the blocks of code in them."""

from dataclasses import dataclass
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).resolve().parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*.md")])
RUN = ("python", "bash")


@dataclass(frozen=True)
class Block:
    language: str
    fails: bool
    """Marked as in ```bash fails: it shows an error, and must produce one."""
    line: int
    code: str


def name_of(page):
    return str(page.relative_to(ROOT))


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def blocks(page):
    fences = (
        (token, token.info.split() or [""]) for token in tokens(page) if token.type == "fence"
    )
    return [Block(info[0], "fails" in info, t.map[0] + 1, t.content) for t, info in fences]
