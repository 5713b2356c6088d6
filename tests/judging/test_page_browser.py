"""The judging page in headless Chromium."""

import csv
import shutil
from pathlib import Path

import pytest
from releases import write_snapshot

from longeval_cli.judging.sheet import write_page
from longeval_cli.support.sheets import write_sheet

pytestmark = [pytest.mark.needs("playwright"), pytest.mark.program("chromium")]

HEADER = ["query_id", "doc_id", "query", "doc_title", "doc_text", "grade", "probability", "key"]
HOSTILE = [
    "</script><script>document.title='ran'</script>",
    "<!--<script> <img src=x> &amp; {{ 1 + 1 }}",
    '=HYPERLINK("x")',
    'a\t"b"\r\nc\u2028\x00',
    "\u202egnp.exe שלום",
    "(.*+[\\ " + "W" * 300,
]


def rows(texts, grades=None):
    return [
        ["1", f"d{n}", query, "", text, grades[n] if grades else "", 0.123456, f"secret{n}"]
        for n, (query, text) in enumerate(texts)
    ]


PLAIN = [("cats", f"text {n}") for n in range(4)]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    with browser.new_context(offline=True) as context:
        errors = []
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("console", lambda message: errors.append(message.text))  # such as the policy's
        yield context.new_page()
        assert errors == []


@pytest.fixture
def start(page, tmp_path):
    def start(texts=PLAIN, grades=None):
        write_page(tmp_path / "sheet.html", HEADER, rows(texts, grades))
        page.goto((tmp_path / "sheet.html").as_uri())
        page.get_by_role("button", name="Start judging").click()

    return start


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def download(page):
    with page.expect_download() as event:
        page.click("#save")
    assert event.value.suggested_filename == "sheet.tsv"
    return Path(event.value.path()).read_bytes()


def saved_grades(page):
    return [line.split("\t")[5] for line in download(page).decode().splitlines()[1:]]


def test_keys_undo_and_a_reload(page, start):
    start()
    press(page, "3", "9", "Control+1", "?", "1")
    page.reload()
    assert page.inner_text("#count") == "3 of 4 graded"
    assert page.inner_text("#document .text") == "text 3"
    press(page, "u")
    assert saved_grades(page) == ["3", "?", "", ""]
    press(page, "ArrowLeft", "ArrowLeft")
    assert page.get_by_role("button", pressed=True).get_attribute("value") == "3"
    press(page, "2", "0", "1", "3")  # the last comes after the end
    assert page.is_visible("#end")
    assert saved_grades(page) == ["2", "?", "0", "1"]
    press(page, "u", "u", "u")
    assert saved_grades(page) == ["3", "?", "", ""]


def test_a_held_key_grades_once_and_given_grades_stay(page, start):
    start(grades=["", 2, "", ""])
    for _ in range(3):
        page.keyboard.down("0")
    assert page.inner_text("#document .text") == "text 2"
    assert saved_grades(page) == ["0", "2", "", ""]


def test_progress_is_shared_by_tabs_but_not_by_sheets(page, start):
    start()
    other = page.context.new_page()
    other.goto(page.url)
    press(page, "1")
    other.wait_for_function("() => Object.values(localStorage)[0] != '[]'")
    press(other, "Escape", "ArrowRight", "2")
    assert saved_grades(other) == ["1", "2", "", ""]
    start(PLAIN[::-1])
    assert saved_grades(page) == [""] * 4


def test_clearing_asks_first(page, start):
    start()
    press(page, "1")
    for answer, left in (("dismiss", 1), ("accept", 0)):
        page.once("dialog", lambda dialog, answer=answer: getattr(dialog, answer)())
        page.click("#explain")
        page.click("#clear")
        assert page.inner_text("#count") == f"{left} of 4 graded"


@pytest.mark.parametrize("method", ["getItem", "setItem"])
def test_without_storage_it_says_so_and_still_saves(page, start, method):
    page.add_init_script(f"Storage.prototype.{method} = () => {{ throw new Error('refused') }}")
    start()
    assert "does not keep your progress" in page.get_by_role("alert").inner_text()
    press(page, "1", "2")
    assert saved_grades(page) == ["1", "2", "", ""]


def test_text_stays_text_on_the_page_and_in_the_sheet(page, start, tmp_path):
    requests, texts = [], [(text, text) for text in HOSTILE]
    page.on("request", lambda request: requests.append(request.url))
    page.set_viewport_size({"width": 320, "height": 600})
    start(texts)
    for text in HOSTILE:
        assert page.text_content("#query") == page.text_content("#document .text") == text
        assert page.evaluate("document.documentElement.scrollWidth") == 320
        assert not any(hidden in page.inner_text("body") for hidden in ("secret", "0.12"))
        page.get_by_role("button", name="Marginal").click()
    assert (requests, page.title()) == ([page.url], "Judging sheet")
    write_sheet(tmp_path / "expected.tsv", HEADER, rows(texts, [1] * len(texts)))
    assert download(page) == (tmp_path / "expected.tsv").read_bytes()


def test_the_policy_stops_another_script(browser, tmp_path):
    path = tmp_path / "sheet.html"
    write_page(path, HEADER, rows(PLAIN))
    edited = path.read_text("utf-8").replace("<main>", "<script>document.title='ran'</script>")
    path.write_text(edited, "utf-8")
    with browser.new_page() as page:
        page.goto(path.as_uri())
        assert page.title() == "Judging sheet"


def test_the_words_of_the_query_are_marked(page, start):
    cases = {
        ("what is the cat", "The Cats scatter: a cat's catalogue"): ["Cats", "cat"],
        ("cafe prices", "CAFÉ price, cafe\u0301s"): ["CAFÉ", "price", "cafe\u0301s"],
        ("to be", "To be, or better"): ["To", "be"],
        ("東京の天気", "明日の天気は東京でiPhone"): ["天気", "東京"],
        ("iphone 价格", "新iPhone的价格"): ["iPhone", "价格"],
        ("อากาศวันนี้", "พยากรณ์อากาศ"): ["อากาศ"],
        ("서울", "서울의 날씨"): ["서울"],
        ("Москва", "в МОСКВА"): ["МОСКВА"],
    }
    start(cases)
    for marks in cases.values():
        assert page.locator("mark").all_text_contents() == marks
        press(page, "0")


def test_from_sample_to_compare(cli, page):
    documents = [{"id": name, "title": f"About {name}", "abstract": "=1+1"} for name in "abc"]
    queries = {"1": "cats", "2": "dogs"}
    write_snapshot("march", queries=queries, qrels={q: {"a": 1} for q in "12"}, documents=documents)
    for run, order in (("good", "bca"), ("bad", "acb")):
        lines = (f"{q} Q0 {d} {n} {-n} {run}\n" for q in queries for n, d in enumerate(order, 1))
        Path(run).write_text("".join(lines))
    cli("sample", "good", "bad", "--snapshot", "march", "--pool-depth", 3, "--output", "sheet.html")
    page.goto(Path("sheet.html").resolve().as_uri())
    press(page, "Enter")
    for _ in range(6):
        press(page, "3" if page.inner_text(".title") == "About b" else "0")
        page.reload()
    Path("sheet.tsv").write_bytes(download(page))
    table = cli("compare", "sheet.tsv", "good", "bad", "-m", "P.1", "--format", "csv").stdout
    assert {row["system"]: float(row["mean"]) for row in csv.DictReader(table.splitlines())} == {
        "good": 1,
        "bad": 0,
    }
    options = ("--judgments", "sheet.tsv", "-m", "P.1", "--format", "csv")
    table = csv.DictReader(cli("compare", "march", "good", "bad", *options).stdout.splitlines())
    assert {(row["system"], row["measure"]): float(row["mean"]) for row in table} == {
        ("good", "P_1"): 0,  # the clicks say the opposite
        ("good", "est_P_1"): 1,
        ("bad", "P_1"): 1,
        ("bad", "est_P_1"): 0,
    }
