"""The server's two pages, in Chromium."""

import contextlib
import dataclasses
import json
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from served import eventually, serving, stand_in

from tasks.inference.predictor import Predictors

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = '<img src="x" onerror="document.title=1"><b>'

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not installed")
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    quiet = [
        *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)


@pytest.fixture
def visit(browser):
    """Opens a page of a new server. No script may fail, and no request may go elsewhere."""
    requests, origins, faults = [], [], []

    def visit(predictor, path="/", prefix="", **options):
        origins.append(str(stack.enter_context(serving(predictor, prefix=prefix)).base_url))
        page = stack.enter_context(browser.new_context(**options)).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Security Policy" in line.text and faults.append(line.text))
        page.goto(origins[-1] + prefix + path)
        return page

    with contextlib.ExitStack() as stack:
        yield visit
    allowed = ("data:", *(f"{origin}/" for origin in origins))
    assert requests and not [url for url in requests if not url.startswith(allowed)]
    assert not faults


def test_it_shows_every_task(visit):
    kinds = {"names": "entities", "topic": "classification"}
    tasks = {
        name: dataclasses.replace(stand_in(kind), task=name, is_one_of_several=True)
        for name, kind in kinds.items()
    }
    page = visit(Predictors(tasks))
    submit(page, "Miren Bilbon bizi da.")
    expect(page.locator("#result h2")).to_have_text(list(kinds))
    assert page.locator("#result mark").count() and page.locator("#result .ranking").count() == 1


def submit(page, text):
    page.get_by_label("Text", exact=True).fill(text)
    page.get_by_role("button", name="Predict").click()
    expect(page.get_by_role("status")).not_to_have_text("Working…")


def without_labels(locator):
    script = """nodes => nodes.map(node => {
        const copy = node.cloneNode(true);
        copy.querySelectorAll(".label").forEach(label => label.remove());
        return copy.textContent;
    })"""
    return locator.evaluate_all(script)


def percent(share):
    return f"{int(100 * share + 0.5)}%"


def test_entities_are_marked_in_the_text_as_it_was_typed(visit):
    predictor = stand_in("entities")
    page = visit(predictor)
    expect(page.get_by_role("list", name="Labels").get_by_role("listitem")).to_have_text(
        ["LOC", "PER"]
    )
    text = "😀👩‍👩‍👧 Cafe\u0301  Miren Etxeberria da.\n\n  𐌰𐌻𐌰 ere Bilbon."
    submit(page, text)
    assert without_labels(page.locator("mark")) == ["Miren Etxeberria", "𐌰𐌻𐌰", "Bilbon"]
    assert without_labels(page.locator(".passage")) == [text]
    entities = [entity for record in predictor([text]) for entity in record["entities"]]
    labels = [f"{entity['type']}\xa0{percent(entity['score'])}" for entity in entities]
    assert page.locator("mark .label").all_text_contents() == labels
    expect(page.get_by_role("status")).to_have_text("Found 3 entities.")
    assert json.loads(page.locator("#json").text_content()) == {"predictions": predictor([text])}

    submit(page, " ")
    expect(page.get_by_role("status")).to_have_text("The text has no words.")


@pytest.mark.parametrize("kind", ["entities", "tagging", "classification", "multilabel"])
def test_text_and_labels_stay_text_and_fit_a_phone(visit, kind):
    names = [MARKUP + letter * 60 for letter in "abcd"]
    labels = [f"B-{name}" for name in names] + ["O"] if kind == "entities" else names
    page = visit(stand_in(kind, labels=labels), viewport={"width": 320, "height": 640})
    submit(page, f"Miren {MARKUP}</textarea><script>document.title=1</script> {'a' * 200}")
    page.get_by_text("The response as JSON").click()
    assert MARKUP in page.locator("#result").inner_text()
    assert page.locator("main img, main b, main script").count() == 0
    assert page.title() == "Try the model"
    assert page.evaluate("document.documentElement.scrollWidth") == 320


@pytest.mark.parametrize(("kind", "selector"), [("entities", "mark"), ("tagging", ".word")])
def test_right_to_left_text_starts_at_the_right(visit, kind, selector):
    page = visit(stand_in(kind))
    submit(page, "محمد في القاهرة.\nMiren da Bilbon")
    assert page.locator("#text").evaluate("node => getComputedStyle(node).direction") == "rtl"
    x = {
        name: page.locator(selector, has_text=name).bounding_box()["x"]
        for name in ("محمد", "القاهرة", "Miren", "Bilbon")
    }
    assert x["Miren"] < x["Bilbon"] < x["القاهرة"] < x["محمد"]


@pytest.mark.parametrize(
    ("text", "from_the_left"),
    [
        ("زار New York 2 أمس", ["أمس", "New", "York", "2", "زار"]),
        ("Miren محمد في da", ["Miren", "في", "محمد", "da"]),
    ],
)
def test_tagged_words_of_the_other_direction_keep_their_order(visit, text, from_the_left):
    page = visit(stand_in("tagging"))
    submit(page, text)
    words = sorted(page.locator(".word").all(), key=lambda word: word.bounding_box()["x"])
    assert [word.inner_text() for word in words] == from_the_left


@pytest.mark.parametrize(
    ("kind", "sentence", "shown"),
    [
        ("entities", "Miren Bilbon bizi da. ", "20,000 characters of 44,000"),
        ("tagging", "Miren Bilbon bizi da ", "1,000 words of 8,000"),
        ("treebank", "Miren Bilbon bizi da. ", "1,000 words of 10,000"),
    ],
)
def test_of_a_long_text_a_part_is_drawn_and_the_page_says_so(visit, kind, sentence, shown):
    page = visit(stand_in(kind))
    submit(page, sentence * 2000)
    expect(page.locator("#result")).to_contain_text(f"Only the first {shown} are shown.")
    assert page.locator("#result .label").count() < 2000
    assert len(page.locator("#json").text_content()) < 21_000
    # With that, Chromium takes seconds to lay out a long paste.
    expect(page.locator("#text")).not_to_have_css("unicode-bidi", "plaintext")


def test_tags_stand_under_their_words(visit):
    page = visit(predictor := stand_in("tagging"))
    submit(page, "Miren bizi da.")
    (record,) = predictor(["Miren bizi da."])
    words, tags = page.locator("#result .word"), page.locator("#result .label")
    assert (words.all_inner_texts(), tags.all_inner_texts()) == (record["tokens"], record["tags"])
    for word, tag in zip(words.all(), tags.all(), strict=True):
        word, tag = word.bounding_box(), tag.bounding_box()
        assert word["y"] < tag["y"]
        assert word["x"] + word["width"] / 2 == pytest.approx(tag["x"] + tag["width"] / 2, abs=1)


def test_a_tree_is_a_table_of_text_that_fits_a_phone(visit):
    page = visit(stand_in("treebank"), viewport={"width": 320, "height": 640})
    submit(page, f"Miren da {MARKUP} {'a' * 40}")
    cells = page.get_by_role("row").nth(1).get_by_role("cell").all_text_contents()
    assert cells[:2] == ["1", "MirenMiren"] and cells[3] == "NOUNCase=Abs"
    assert cells[2].startswith("nsubj") and cells[2].endswith("2\xa0da")
    edges = "cells => cells.map(cell => cell.getBoundingClientRect().right)"
    assert max(page.get_by_role("cell").evaluate_all(edges)) <= 320
    assert page.locator("main img, main b").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_labels_come_with_their_scores(visit):
    page = visit(predictor := stand_in("multilabel"))
    records = predictor([f"Albistea {n}" for n in range(99)])
    record = max(records, key=lambda record: len(set(record["label_scores"])))
    submit(page, record["text"])
    ranked = sorted(zip(record["label_scores"], record["labels"], strict=True), reverse=True)
    expect(page.locator("#result li")).to_have_text([name + percent(p) for p, name in ranked])
    submit(page, next(record["text"] for record in records if not record["labels"]))
    expect(page.get_by_role("status")).to_have_text("No label applies.")


def test_a_pair_gets_its_number_by_keyboard_alone_in_the_dark(visit):
    page = visit(predictor := stand_in("regression", pairs=True), color_scheme="dark")
    expect(page.get_by_label("Second text")).to_be_visible()
    for key in ("Tab", "Tab", "a", "Tab", "b", "Control+Enter"):
        page.keyboard.press(key)
    (record,) = predictor([["a", "b"]])
    expect(page.locator(".number")).to_have_text(f"{record['label']:.3g}")
    background = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert max(map(int, background.strip("rgb()").split(","))) < 64


def test_errors_are_shown_in_place_of_the_old_answer(visit):
    page = visit(stand_in("classification"))
    submit(page, "bat")
    expect(page.locator("#result")).to_be_visible()
    submit(page, "break")
    expect(page.get_by_role("alert")).to_contain_text("The model failed.")
    expect(page.locator("#result")).to_be_hidden()
    submit(page, "a\0")
    expect(page.get_by_role("alert")).to_contain_text("has a NUL")
    page.context.set_offline(True)
    submit(page, "bat")
    expect(page.get_by_role("alert")).to_contain_text("The server did not answer.")
    page.context.set_offline(False)
    submit(page, "bat")
    expect(page.locator("#error")).to_be_empty()


def test_only_the_newest_request_is_answered(visit):
    page = visit(predictor := stand_in("entities"))
    page.locator("#text").fill("hold Miren")
    page.keyboard.press("Control+Enter")
    eventually(lambda: predictor.model.batches)
    page.locator("#text").fill("Bilbon")
    with page.expect_event("requestfailed"):
        page.keyboard.press("Control+Enter")
    predictor.model.released.set()
    expect(page.locator("mark")).to_contain_text(["Bilbon"])
    expect(page.locator("#error")).to_be_empty()


def test_a_request_that_hangs_can_be_cancelled(visit):
    page = visit(predictor := stand_in("entities"))
    cancel = page.get_by_role("button", name="Cancel")
    expect(cancel).to_be_hidden()
    page.locator("#text").fill("hold Miren")
    page.keyboard.press("Control+Enter")
    eventually(lambda: predictor.model.batches)
    with page.expect_event("requestfailed"):
        cancel.click()
    expect(page.get_by_role("status")).to_have_text("Cancelled.")
    submit(page, "Bilbon")
    expect(page.get_by_text("A percentage is the chance")).to_be_visible()
    expect(cancel).to_be_hidden()


def test_it_names_its_model_and_follows_a_restart_with_another(browser):
    names = {"bundle": "week-1", "task": "alike", "system": "svm"}
    first = dataclasses.replace(stand_in("regression", pairs=True), **names)
    with browser.new_context() as context:
        page = context.new_page()
        with serving(first) as client:
            page.goto(str(client.base_url))
            expect(page.get_by_role("heading")).to_have_text("week-1")
            expect(page.locator("#legend")).to_contain_text("alike (svm)")
            expect(page.get_by_label("Second text")).to_be_visible()
        second = dataclasses.replace(stand_in("entities"), bundle=MARKUP)
        with serving(second, port=client.base_url.port):
            submit(page, "Miren da.")
            expect(page.locator("mark")).to_contain_text(["Miren"])
            expect(page.get_by_role("heading")).to_have_text(MARKUP)
            expect(page.get_by_label("Second text")).to_be_hidden()


def test_the_policy_lets_nothing_in_from_outside(visit):
    policy = visit(stand_in("entities")).reload().headers["content-security-policy"]
    sources = {name: rest for name, *rest in map(str.split, policy.split(";"))}
    assert sources["default-src"] == ["'none'"]
    assert set().union(*sources.values()) == {"'none'", "'self'", "data:"}


@pytest.mark.parametrize("prefix", ["", "/models/topic"])
def test_the_api_page_loads_and_calls_the_model_behind_a_proxy_too(visit, prefix):
    page = visit(stand_in("classification"), prefix=prefix)
    submit(page, "Gola")
    expect(page.locator("#result")).to_be_visible()
    page.get_by_role("link", name="API").click()
    page.get_by_text("/predict", exact=True).click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"text": "A text."')
