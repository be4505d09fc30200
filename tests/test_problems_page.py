"""The messages that the manual lists as common problems are the ones that the code gives."""

import ast
import pathlib
import re

import pytest

ROOT = pathlib.Path(__file__).parent.parent
PACKAGES = ("bert_flax", "classic_embeddings", "tasks")
PAGE = (ROOT / "docs" / "running.md").read_text(encoding="utf-8").partition("## Common problems")[2]
ROWS = re.findall(r"^\| (?!Message \|)(.*?) \| ", PAGE, re.M)
GAP = "…"


def string_constants(path):
    """The strings of a module, with the fixed parts of its f-strings and without its docstrings."""
    nodes = list(ast.walk(ast.parse(path.read_bytes())))
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    constants = (node for node in nodes if isinstance(node, ast.Constant))
    return [one.value for one in constants if isinstance(one.value, str) and one not in docstrings]


@pytest.fixture(scope="module")
def strings_by_module():
    paths = (path for package in PACKAGES for path in (ROOT / package).rglob("*.py"))
    return ["\n".join(string_constants(path)) for path in paths]


def test_every_row_starts_with_a_quoted_message():
    assert len(ROWS) >= 10
    assert [row for row in ROWS if not re.fullmatch(r'".*\w.*"', row)] == []


@pytest.mark.parametrize("row", ROWS)
def test_one_module_has_all_the_fixed_words_of_a_message(row, strings_by_module):
    parts = [part.strip() for part in row.strip('"').split(GAP)]
    is_found = any(all(part in strings for part in parts) for strings in strings_by_module)
    assert is_found, f"docs/running.md quotes {row}, which the code no longer says"
