import bz2
import gzip
import io
import json
import re
import struct
import sys
from xml.sax.saxutils import escape

import pyarrow
import pyarrow.parquet
import pytest
from toy import SAMPLE, SHARED
from warcio import StatusAndHeaders, WARCWriter

from bert_flax import text
from bert_flax.corpus.cleaning import Cleaner, Tally
from bert_flax.corpus.config import CleanConfig
from bert_flax.corpus.formats.read import records
from bert_flax.corpus.sentences import SentenceConfig, SentenceSplitter
from bert_flax.corpus.sources import Source
from bert_flax.errors import UserError

needs_samples = pytest.mark.skipif(not SHARED.exists(), reason="the public samples are absent")
TEXTS = [json.loads(line)["text"] for line in (SAMPLE / "corpus/news.jsonl").open()][:5]
PAGE = """<!DOCTYPE html><html><head><meta charset="{}"><title>Berriak</title></head><body>
<nav><a href="/">Hasiera</a> <a href="/k">Kirolak</a></nav><article>{}</article>
<footer>Eskubide guztiak erreserbatuta.</footer><script>var a = 1;</script></body></html>"""
DUMP = """<mediawiki><siteinfo><namespaces><namespace key="0"/>
<namespace key="6">Fitxategi</namespace><namespace key="14">Kategoria</namespace>
</namespaces></siteinfo>
{}
</mediawiki>"""


def read(path, content=None, tally=None, **settings):
    """Each document's sentences."""
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    source = Source(name="a", path=path, **settings)
    clean = Cleaner(CleanConfig(), source, SentenceSplitter("eu", SentenceConfig()), None)
    documents = (clean(record, tally or Tally()) for record in records(source))
    return ["\n".join(document).split("\n") for document in documents if document]


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    return read(tmp_path_factory.mktemp("plain") / "a.txt", "\n\n".join(TEXTS))


def page(markup, namespace=0, extra=""):
    return (
        f"<page><title>T</title><ns>{namespace}</ns>{extra}"
        f"<revision><text>{escape(markup)}</text></revision></page>"
    )


def html(content, charset="utf-8"):
    body = "".join(f"<p>{escape(paragraph)}</p>" for paragraph in content.split("\n"))
    return PAGE.format(charset, body).encode(charset, "xmlcharrefreplace")


def warc(zipped, wet=False):
    file = io.BytesIO()
    writer = WARCWriter(file, gzip=zipped)

    def add(kind, content, **options):
        record = writer.create_warc_record("http://a.test/", kind, io.BytesIO(content), **options)
        writer.write_record(record)

    for content in TEXTS:
        if wet:
            add("conversion", f"Hasiera\nKirolak | Kultura\n{content}\n© 2026".encode())
            continue
        for status, kind in (("200 OK", "text/html"), ("404 No", "text/html"), ("200 OK", "a/b")):
            headers = StatusAndHeaders(status, [("Content-Type", kind)], protocol="HTTP/1.1")
            add("response", html(content, "iso-8859-1"), http_headers=headers)
    return file.getvalue()


def parquet(column="text", values=TEXTS):
    pyarrow.parquet.write_table(pyarrow.table({column: values}), file := io.BytesIO())
    return file.getvalue()


def extracted(form):
    if form == "json":
        return "".join(json.dumps({"title": "T", "text": escape(t)}) + "\n" for t in TEXTS)
    return "".join(f'<doc id="1" title="T">\nT\n\n{escape(t)}\n\n</doc>\n' for t in TEXTS)


@pytest.mark.parametrize(
    ("name", "content", "settings"),
    [
        ("a.parquet", parquet(), {}),
        ("a.pq", parquet("Body"), {"format": "parquet", "field": "body"}),
        ("wiki_00", extracted("doc").replace("\n", "\r\n"), {}),
        ("wiki_00.bz2", bz2.compress(extracted("json").encode()), {"format": "wikiextractor"}),
        ("a.xml-p1p9.bz2", bz2.compress(DUMP.format("".join(map(page, TEXTS))).encode()), {}),
        ("a.XML", "\ufeff" + DUMP.format("".join(map(page, TEXTS))).replace("\n", "\r\n"), {}),
        ("a.warc.gz", warc(True), {}),
        ("a.warc", warc(False), {}),
    ],
    ids=range(8),
)
def test_every_format_gives_the_same_documents(tmp_path, expected, name, content, settings):
    assert read(tmp_path / name, content, **settings) == expected


def test_pages_lose_their_menus_in_any_declared_encoding(tmp_path, expected):
    for number, content in enumerate(TEXTS):
        (tmp_path / f"{number}.html").write_bytes(html(content, ["utf-8", "cp1252"][number % 2]))
    assert read(tmp_path) == expected
    undeclared = html(TEXTS[0] + " Iruñea.", "cp1252").replace(b"charset", b"name")
    with pytest.raises(UserError, match="Set `encoding`"):
        read(tmp_path / "0.html", undeclared)
    assert read(tmp_path / "0.html", encoding="cp1252") == [[*expected[0], "Iruñea."]]


def test_wet_keeps_what_reads_as_prose(tmp_path, expected):
    prose = [[sentence for sentence in own if sentence[-1] in '.!?»"'] for own in expected]
    assert read(tmp_path / "a.warc.wet.gz", warc(True, wet=True)) == prose


@pytest.mark.parametrize(
    ("markup", "sentences"),
    [
        (
            "{{formatnum:1200}} biztanle ditu. [[Kategoria:Herriak]] "
            "[[Fitxategi:a.jpg|thumb|[[Ibaia]] goizean]] [[Irudi:b.png|thumb|Zubia]]",
            ["1200 biztanle ditu."],
        ),
        ("L''''Andorra''' da\n10<sup>6</sup>.\nD'''Hamlet''.", ["L'Andorra da 10⁶.", "D'Hamlet."]),
        ("他的老師是{{link|張三}}。-{zh-cn:好;zh-tw:不}-。", ["好。"]),
        ("यह है।{{sfn}} वह है।", ["यह है।", "वह है।"]),
        ("Herriak {{biztanleak}} biztanle ditu. Polita da.", ["Polita da."]),
        ("Azalera <math>x^2</math> da. Polita da.{{erref}}<ref>A. B.</ref>", ["Polita da."]),
        (
            "{{Infotaula\n| a = b\n}}'''Bilbo''' ({{AFI|x}}) [[Bizkai|Bizkaia]]n da.",
            ["Bilbo Bizkaian da."],
        ),
        (
            "== Historia ==\n* [[Bat]]\n{|\n| a || b\n|}\nBi&nbsp;km<!-- ez -->.\n[[en:Two]]",
            ["Bi km."],
        ),
        (
            "Ikus [http://a.test webgunea]<ref name=a/>, {{lang|es|por favor}}.",
            ["Ikus webgunea, por favor."],
        ),
    ],
)
def test_wiki_markup_leaves_neither_residue_nor_holes(tmp_path, markup, sentences):
    others = page("Ez.", 14) + page("#BIRZUZENDU [[A]]", extra='<redirect title="A"/>')
    empty, tally = page("").replace("<text></text>", "<text/>"), Tally()
    assert read(tmp_path / "a.xml", DUMP.format(page(markup) + others + empty), tally) == [
        sentences
    ]
    assert tally.filters["empty"].dropped == 3
    assert ("holes" in tally.filters) == (sentences in (["Polita da."], ["好。"]))


@needs_samples
def test_the_real_samples():
    def sentences(folder, **settings):
        documents = read(SHARED / "formats" / folder, **settings)
        return len(documents), [sentence for document in documents for sentence in document]

    count, wiki = sentences("mediawiki")
    assert 100 < count <= 111 and len(wiki) > 15_000
    assert sum(bool(re.search(r"[{}|]|\[\[|<ref|''|thumb\b|\(\)|&\w+;", s)) for s in wiki) < 30
    count, extracted = sentences("wikiextractor", format="wikiextractor")
    assert count == 5 and not re.search("<doc|templatestyles|__NO|&amp;", " ".join(extracted))
    for name in ("warc/whirlwind.warc.gz", "warc/whirlwind.warc.wet.gz"):
        content = " ".join(sentences(name)[1])
        assert "Escopete ye un municipio" in content and "Menú principal" not in content
    content = " ".join(sentences("html")[1])
    assert "Nicaragua" in content and "Datenschutz" not in content


LAUGHS = '<!DOCTYPE m [<!ENTITY a "ha"><!ENTITY b "&a;&a;">]><mediawiki>&b;</mediawiki>'


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.xml", LAUGHS, "a.xml:1: a DOCTYPE"),
        ("a.xml", "<mediawiki>" + "<a>" * 100_000, "nested over 32"),
        ("a.xml", "<rss></rss>", "opens no MediaWiki dump"),
        ("a.xml", DUMP.format(page("Bat."))[:-20], "a.xml:4: .* cut short"),
        ("a.xml", DUMP.format(page("Iruña.")).encode("cp1252"), "a.xml:4: .*`encoding`"),
        ("a.xml", DUMP.format(page("{{[[" * 5000)), "a.xml:4: .* unclosed"),
        ("a.xml", DUMP.format(page("a" * 3_000_000)), "over 100,000 characters"),
        ("a.xml.bz2", bz2.compress(DUMP.encode())[:-9], "cut short"),
        ("a.warc.gz", warc(True)[:-900], "cut short"),
        ("a.warc", warc(False)[:-500], "cut short"),
        ("a.warc", warc(False)[:60], "cut short"),
        ("a.warc", "Kaixo, mundua.", "not WARC"),
        ("a.html.gz", gzip.compress(b" " * 200_000), "over 100,000 characters"),
        ("a.parquet", parquet()[:-50], "cut short"),
        ("a.parquet", parquet("url", ["a.test"]), "no field `text`; the record has url"),
        ("a.parquet", parquet(values=["Bat.", None]), "row 2: expected text.*skip_malformed"),
        ("a.xlsx", "Kaixo, mundua.", "cannot be read as a workbook"),
    ],
    ids=range(17),
)
def test_bad_files_are_named(tmp_path, monkeypatch, name, content, message):
    monkeypatch.setattr(text, "MAX_CHARACTERS", 100_000)
    with pytest.raises(UserError, match=message):
        read(tmp_path / name, content)


def test_a_cut_extract_is_an_error_even_when_skipping(tmp_path):
    with pytest.raises(UserError, match="cut short"):
        read(tmp_path / "a", extracted("doc")[:-20], format="wikiextractor", skip_malformed=True)


@pytest.mark.parametrize("form", ["array_record", "parquet", "tfrecord"])
def test_a_tfds_set_is_read_without_tensorflow(tmp_path, monkeypatch, expected, form):
    import tensorflow_datasets as tfds

    with tfds.core.registered.skip_registration():

        class Berriak(tfds.core.GeneratorBasedBuilder):
            VERSION = tfds.core.Version("1.0.0")

            def _info(self):
                features = tfds.features.FeaturesDict({"text": tfds.features.Text()})
                return tfds.core.DatasetInfo(builder=self, features=features)

            def _split_generators(self, _):
                return {"eu": self._generate_examples()}

            def _generate_examples(self):
                yield from enumerate({"text": content} for content in TEXTS)

    builder = Berriak(data_dir=tmp_path, file_format=form.replace("tfrecord", "array_record"))
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    (shard,) = (folder := tmp_path / "berriak/1.0.0").glob("berriak-eu.*")
    if form == "tfrecord":  # only TensorFlow writes these, so the same examples are framed by hand
        raw = builder.as_data_source(
            "eu", deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES
        )
        framed = b"".join(struct.pack("<Q4x", len(one)) + one + bytes(4) for one in raw)
        (shard := shard.rename(str(shard).replace("array_record", form))).write_bytes(framed)
        info = folder / "dataset_info.json"
        info.write_text(info.read_text().replace("array_record", form))

    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    assert sorted(read("berriak", format="tfds", split="eu")) == sorted(expected)
    assert "tensorflow" not in sys.modules
    with pytest.raises(UserError, match=r"has no split `train`. Choose from: eu"):
        read(folder, format="tfds")
    shard.write_bytes(shard.read_bytes()[:1000])
    with pytest.raises(UserError, match="cut short"):
        read(folder, format="tfds", split="eu")
