"""Escaped text is rendered as itself, by an independent Markdown parser, and ordinary labels have no escapes."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from slatelab.dashboard.components.markdown import escape_label, escape_markdown
from slatelab.scenarios.registry import ANALYSES, STUDIES
from slatelab.scenarios.settings import describe_settings

FRAGMENTS = [*"*_`~$[]()<>#+-=|\\&;:!. 1a", "&amp;", "<b>", "](x)", "12. ", "__", "é"]


@pytest.mark.parametrize("escape", [escape_markdown, escape_label])
@settings(max_examples=500)
@given(st.lists(st.sampled_from(FRAGMENTS), min_size=1, max_size=8).map("".join).filter(str.strip))
def test_escaped_text_renders_as_itself(escape, text):
    opening, inline, _ = MarkdownIt().enable(["strikethrough", "table"]).parse(escape(text))
    assert opening.type == "paragraph_open"
    assert {child.type for child in inline.children} == {"text"}
    assert "".join(child.content for child in inline.children).replace("\u2060", "") == " ".join(text.split())


def test_labels_of_settings_and_common_columns_need_no_escape():
    models = [entry.load_part("settings") for entry in (STUDIES | ANALYSES).values()]
    labels = {spec.title for model in models for spec in describe_settings(model).values()}
    labels |= {"revenue_7d (US$)", "price[0]", "_id", "a*b", "CTR < 5%", "+$1,000 buys", "#1 item"}
    assert [label for label in labels if escape_label(label) != label] == []
