"""Corpora as tables and as numbered lines."""

import csv
import gzip
import io
import json
import logging
import random
import tracemalloc

import openpyxl
import pydantic
import pytest

from bert_flax.corpus.formats import record, tabular
from bert_flax.corpus.formats.read import records
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError

VERSES = [
    "Hasieran, zerua eta lurra egin ziren.",
    "Lurra hutsik zegoen; iluna zen dena.",
    "1990 urtean argia piztu zen, azkenik.",
    "Ona zela ikusi zuten, eta poztu ziren.",
    "Eguna deitu zioten argiari, eta gaua ilunari.",
]
QUOTED = [*VERSES, '"Bai", esan zuen.\nEta joan egin zen.', 'Hark\tzioen: "ez".', '"Ongi da."']
SPANISH = [f"Esta es la frase número {number} de la traducción." for number in range(5)]


def read(path, content=None, **settings):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return ["\n".join(one.document()) for one in records(Source(name="a", path=path, **settings))]


def table(header, texts=VERSES, row=lambda n, text: [n, text], **dialect):
    writer = csv.writer(file := io.StringIO(), **dialect)
    writer.writerows([*filter(None, [header]), *(row(n, text) for n, text in enumerate(texts, 1))])
    return file.getvalue()


def joined(pattern, texts=VERSES, start=1):
    return "".join(pattern.format(n, text) + "\n" for n, text in enumerate(texts, start))


def workbook(hidden=(), **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name in hidden else "visible"
        for row in rows:
            sheet.append(row)
    book.save(file := io.BytesIO())
    return file.getvalue()


@pytest.fixture
def said(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("bert_flax"), "propagate", True)
    caplog.set_level(logging.INFO, "bert_flax")
    return caplog


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("a.tsv", "verse\ttext\n" + joined("GEN 1:{}\t{}"), {}),
        ("a.tsv", joined("GEN 1:{}\t{}"), {}),
        ("a.txt", "verse\ttext\n" + joined("{}\t{}"), {}),
        ("a.txt", "bertsoa\tedukia\n" + joined("{}\t{}"), {}),
        ("a.txt", joined("{}\teus\t{}"), {}),
        ("a.txt", table(["id", "text"]), {}),
        ("a.csv", joined("{}\teus\t{}"), {}),
        ("a.csv", table(None), {}),
        ("a.csv", table(None, delimiter=";"), {}),
        ("a.csv", table(None, delimiter="|"), {"field": 2}),
        ("a.csv", table(None, row=lambda n, text: [text, "albistea"]), {}),
        ("a.csv", table(["", "0"]), {}),
        ("a.csv", table(["zk.", "edukia"]), {"field": 2}),
        ("A.CSV.GZ", gzip.compress(("\ufeff" + table(["ID", " Text "])).encode()), {}),
        ("a.csv", "sep=;\r\n" + table(["id", "Edukia"], delimiter=";"), {"field": "edukia"}),
        ("a.csv", "Bertsoak, 2026\n\n" + table(["id", "text"]) + ",\n\n", {}),
        ("a.csv", "Bertsoak;\n;\n" + table(["id", "edukia"], delimiter=";"), {}),
        ("a.csv", table(["id", "text"], VERSES[:2]) + table(["id", "text"], VERSES[2:]), {}),
        ("a.csv", "text\n" + joined("{1}"), {}),
        ("a.csv", joined("{1}"), {}),
        ("a.csv", table(["edukia"], row=lambda n, text: [text]), {"field": "edukia"}),
        ("a.csv", table(["mota", "a"], row=lambda n, text: ["text", text]), {}),
        (
            "a.csv",
            table(["es", "eu"], row=lambda n, t: [SPANISH[n - 1], t]),
            {"field": ["x", "eu"]},
        ),
        ("a.txt", table(None, delimiter=";"), {}),
        ("a.txt", table(None, delimiter="\t", quoting=csv.QUOTE_NONNUMERIC), {}),
        ("a.dat", table(None), {"format": "csv"}),
        ("a.json", json.dumps(VERSES), {}),
        ("a.json", json.dumps([{"id": 1, "body": text} for text in VERSES], indent=1), {}),
        ("a.json", json.dumps({"version": "1", "data": [{"text": t} for t in VERSES]}), {}),
        ("a.txt", json.dumps([{"text": text} for text in VERSES]), {}),
        ("a.xlsx", workbook(a=[["Bertsoak"], [], ["id", "text"], *enumerate(VERSES)]), {}),
        ("a.xlsx", workbook(a=[[1, VERSES[0]]], b=list(enumerate(VERSES[1:], 2))), {}),
    ],
    ids=range(32),
)
def test_a_table_gives_its_column_of_text(tmp_path, name, content, settings):
    assert read(tmp_path / name, content, **settings) == VERSES


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
@pytest.mark.parametrize("place", range(3))
def test_what_pythons_csv_writes_is_read_back(tmp_path, delimiter, quoting, place):
    def row(number, text):
        return [*[number, "a"][:place], text, *[number, "a"][place:]]

    rng, path = random.Random(0), tmp_path / ("a.tsv" if delimiter == "\t" else "a.csv")
    parts = ["hitz bat", "eta", '"', ",", ";", "\n", "\t", " "]
    noise = ["Bat " + "".join(rng.choices(parts, k=6)) + " bi" for _ in range(30)]
    for header in (row("id", "text"), None):
        content = table(header, QUOTED + noise, row, delimiter=delimiter, quoting=quoting)
        assert read(path, content) == QUOTED + noise


@pytest.mark.parametrize("pattern", ["{}\t{}", "{1}\t{0}", "{0}\t{1}\t{0}"])
def test_stray_quotes_between_tabs_are_text(tmp_path, pattern):
    texts = [
        '"Hasi da, eta',
        "ez da amaitu",
        'orain arte."',
        '"Bai" esan du.',
        '"Ongi da."',
        '"A b',
    ]
    assert read(tmp_path / "a.tsv", joined(pattern, texts)) == texts


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        (table(["es", "eu"], row=lambda n, t: [SPANISH[n - 1], t]), {}, "`field`.*1 `es`, 2 `eu`"),
        (table(["id", "text"]), {"field": "body"}, "no column `body`"),
        (table(None), {"field": 3}, "no column `3`"),
        (table(["text", "Text"]), {}, "two columns are called `text`"),
        (table(["id", "text"]) + "6,Bat, bi\n", {}, "a.csv:7: 3 column.*in quotes"),
        (joined("{},{}"), {}, r"a.csv:\d: \d column|not clear"),
        (table(["id", "text"]) + '6,"Bat\n7,Bi\n', {}, "a.csv:7: a quote is not closed"),
    ],
    ids=range(7),
)
def test_an_unclear_table_is_refused(tmp_path, content, settings, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path / "a.csv", content, **settings)


@pytest.mark.parametrize("name", ["a.xlsx", "a.xlsm"])
def test_a_hidden_sheet_is_not_read(tmp_path, name):
    content = workbook(["old"], old=enumerate(SPANISH), new=enumerate(VERSES))
    assert read(tmp_path / name, content) == VERSES


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.xlsx"])
@pytest.mark.parametrize("start", [["Kaixo"], ["Bai", "Ez", "text"]])
def test_no_text_of_a_single_column_is_taken_for_a_header(tmp_path, name, start):
    texts = [*start, *VERSES]
    content = workbook(a=zip(texts)) if name == "a.xlsx" else "\n".join(texts)
    assert read(tmp_path / name, content) == [text for text in texts if text != "text"]


@pytest.mark.parametrize(
    ("content", "settings", "warning"),
    [
        ("Bertsoak\n" + table(["id", "text"]), {}, "1 row(s) are taken for a title"),
        ("Bat,Bai\n" + table(None), {"field": 2}, "`Bai` is taken for the name of a column"),
        (table(None, row=lambda n, text: ["Bai eta", text]), {}, "Only column 2 is read"),
    ],
    ids=range(3),
)
def test_words_that_a_guess_leaves_out_get_a_warning(tmp_path, said, content, settings, warning):
    assert read(tmp_path / "a.csv", content, **settings) == VERSES
    assert warning in "".join(line.message for line in said.records if line.levelname == "WARNING")


def test_an_unclosed_quote_costs_one_row(tmp_path):
    (path := tmp_path / "a.csv").write_text('id,text\n1,"Bat\n2,Bi\n3,"Hiru, lau"\n')
    assert [one.content for one in records(Source(name="a", path=path))][1:] == ["Bi", "Hiru, lau"]


@pytest.mark.parametrize("field", [0, -1, [], True, 1.5])
def test_a_field_is_a_name_or_a_place(field):
    with pytest.raises(pydantic.ValidationError):
        Source(name="a", path="a.csv", field=field)


def test_what_is_chosen_is_said_once(tmp_path, said):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(table(["id", "edukia"]))
        (tmp_path / f"{name}.txt").write_text(joined("{}\t{}"))
    read(tmp_path)
    column, numbers = said.messages
    assert "taken from `edukia`. `field` on source `a`" in column and "`format: text`" in numbers


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_a_table_is_read_in_flat_memory(tmp_path, name):
    content = table(
        ["id", "text"],
        [text * 8 for text in QUOTED] * 1500,
        delimiter="\t" if "tsv" in name else ",",
    )
    (path := tmp_path / name).write_text(content)
    next(records(source := Source(name="a", path=path)))
    tracemalloc.start()
    count = sum(1 for _ in records(source))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == len(QUOTED) * 1500 and peak < len(content) / 2


def test_what_is_read_whole_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(tabular, "MAX_UNPACKED_BYTES", 100)
    with pytest.raises(UserError, match=r"unpacks to over 100 bytes. Save it as CSV"):
        read(tmp_path / "a.xlsx", workbook(a=enumerate(VERSES)))
    monkeypatch.setattr(record, "MAX_WHOLE_BYTES", 100)
    with pytest.raises(UserError, match=r"over 100 bytes. Save it as JSON Lines"):
        read(tmp_path / "a.json", json.dumps(VERSES))


@pytest.mark.parametrize(
    "pattern",
    ["{}\t{}", "{:6}\t{}", "MAT 5:{}\t{}", "2|{}|{}", "{} {}", "{}. {}", "[{}] {}", "1 Jn 3:{} {}"],
)
def test_the_numbers_of_lines_are_left_out(tmp_path, pattern):
    assert read(tmp_path / "a.txt", joined(pattern), documents="line") == VERSES


@pytest.mark.parametrize(
    "other", ["1990 urtean jaio zen.", "3. mailan dago.", "40 Egun", "5 lagun"]
)
@pytest.mark.parametrize("pattern", ["{}\t{}", "{} {}", "{}. {}"])
def test_an_unnumbered_line_among_them_stays_whole(tmp_path, pattern, other):
    content = joined(pattern) + "\n" + joined(pattern, VERSES[:2]) + f"{other}\n"
    found = read(tmp_path / "a.txt", content + joined(pattern, VERSES[2:], 3))
    assert found == ["\n".join(VERSES), "\n".join([*VERSES[:2], other, *VERSES[2:]])]


@pytest.mark.parametrize(
    ("content", "settings", "is_doubtful"),
    [
        (joined("{} Urte ona izan zen.", VERSES * 3, 1990), {}, True),
        (joined("{}. mailako ikasleak etorri dira.", VERSES * 3), {}, True),
        (joined("{}\t{}", VERSES * 3), {"format": "text"}, True),
        (joined("{} {}", VERSES * 3), {"format": "text"}, False),
        ("1. Mundu Gerra hasi zen.\n2. Mundu Gerra ere bai.\n12 Lagun\n7 Egun\n" * 4, {}, False),
    ],
    ids=range(5),
)
def test_numbers_that_may_be_text_are_kept(tmp_path, said, content, settings, is_doubtful):
    assert read(tmp_path / "a.txt", content, **settings) == [content.strip()]
    assert ("`format: numbered`" in said.text) == is_doubtful


def test_georgian_has_no_capitals_to_go_by(tmp_path):
    texts = ["დღეს ამინდი კარგია.", "ხვალ წვიმა იქნება.", "სახლში ვართ."]
    assert read(tmp_path / "a.txt", joined("{} {}", texts), documents="line") == texts


def test_a_count_that_starts_anywhere_can_be_named(tmp_path):
    content = joined("{} {}", start=1990)
    assert read(tmp_path / "a.txt", content, format="numbered", documents="line") == VERSES


def test_a_short_sentence_before_a_trailing_tab_is_no_id(tmp_path):
    assert read(tmp_path / "a.txt", "1\t1990ean zen.\t\n2\tBai.\t\n") == ["1990ean zen.\t\nBai.\t"]
