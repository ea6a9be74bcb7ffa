"""The manual's list of operators is the frontend's own."""

import runpy

from support.requirements import PROJECT


def test_the_page_is_up_to_date():
    script = runpy.run_path(str(PROJECT / "docs" / "operators.py"))
    assert script["PAGE"].read_text() == script["page"](), "run `python docs/operators.py`"
