import re

from calibrant import limits
from tests.docs.pages import ROOT

UNITS = {"": 1, "MiB": limits.MIB, "GiB": limits.GIB}


def test_every_limit_is_stated_with_its_value():
    page = (ROOT / "docs" / "data.md").read_text()
    rows = re.findall(r"\| ([\d,]+) ?(\w*) \| `(\w+)` \|", page)
    stated = {name: int(number.replace(",", "")) * UNITS[unit] for number, unit, name in rows}
    defined = {name: value for name, value in vars(limits).items() if name.isupper()}
    assert stated | {"MIB": limits.MIB, "GIB": limits.GIB} == defined
