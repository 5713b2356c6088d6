"""The report in headless Chromium."""

import shutil

import pytest
from clicked_runs import scored
from releases import write_snapshot
from reports import HOSTILE, write_hostile_release, write_long_release

from longeval_cli import compare
from longeval_cli.analysis.report import write_report

pytestmark = [pytest.mark.needs("playwright"), pytest.mark.program("chromium")]

# Labels of one chart that touch each other, leave the screen, or are small.
ILLEGIBLE = """() => [...document.querySelectorAll('svg')].flatMap(chart => {
  const labels = [...chart.querySelectorAll('text')]
    .map(label => [label, label.getBoundingClientRect()]).filter(([, box]) => box.width);
  const touch = (a, b) =>
    a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  return labels.filter(([label, box]) => box.left < 0 || box.right > innerWidth || box.height < 10
    || labels.some(([other, its]) => other !== label && touch(box, its))
  ).map(([label]) => label.textContent);
})"""


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    root = tmp_path_factory.mktemp("reports")
    for name, write in (("long", write_long_release), ("hostile", write_hostile_release)):
        write(root / name)
        write_report(root / name / "release", root / f"{name}.html", runs=root / name)
    return root


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser):
    with browser.new_context(offline=True) as context:
        yield context.new_page()


def test_text_stays_text_and_nothing_is_loaded(page, reports):
    events, url = [], (reports / "hostile.html").as_uri()
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))  # such as a blocked request
    page.goto(url)
    assert events == [url]
    assert page.locator("img, script, bdi *").count() == 0
    assert page.title().startswith("<img src=x>")
    shown = page.locator("#changed tbody th > bdi").all_text_contents()
    assert set(shown) == {*HOSTILE[:3], r"\u2069\u202egnp.exe", HOSTILE[4], "W" * 159 + "…"}
    labels = [
        chart.get_attribute("aria-label") for chart in page.locator(".panels svg[role]").all()
    ]
    assert 'nDCG@10 over time of "><img src=x>' in labels


def test_the_policy_stops_a_script(page, reports, tmp_path):
    markup = (reports / "hostile.html").read_text("utf-8")
    path = tmp_path / "edited.html"
    path.write_text(markup.replace("<main>", "<script>document.title='ran'</script>"), "utf-8")
    page.goto(path.as_uri())
    assert page.title() != "ran"


@pytest.mark.parametrize("name", ["long", "hostile"])
def test_it_fits_a_phone_a_desktop_and_paper(page, reports, name):
    page.goto((reports / f"{name}.html").as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert page.locator("svg[role=img]").count() >= 11
    for media, width in (("screen", 375), ("screen", 660), ("screen", 1280), ("print", 672)):
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.evaluate(ILLEGIBLE) == [], (media, width)


def test_a_comparison_shows_both_rankings_as_text(page, tmp_path):
    texts = {f"q{n}": text for n, text in enumerate(HOSTILE)}
    documents = [
        {"id": "<i>", "title": "<img src=x>" + "W" * 900},
        {"id": "good", "title": None, "abstract": "An abstract"},
    ]
    qrels = {query: {"good": 2, "<i>": 0} for query in texts}
    snapshot = write_snapshot(tmp_path / "s", queries=texts, qrels=qrels, documents=documents)
    old = {query: ["good", "<i>"] for query in texts}
    new = {query: ["<i>", "good"] for query in texts} | {"q1": ["<i>", "hole", "good"]}
    runs, output = {"<i>old": scored(old), "<script>" * 30: scored(new)}, tmp_path / "page.html"
    compare(snapshot, runs, output=output, fail_if_worse=True, judgments={"q1": {"<i>": 0}})
    page.goto(output.as_uri())
    assert page.locator("img, script, i, bdi *").count() == 0
    compare(snapshot, runs, output=output, fail_if_worse=True)
    page.reload()
    worst = page.locator(".query").first
    assert worst.locator("summary bdi").text_content() == HOSTILE[1]
    assert worst.locator("summary > b").text_content() == "-0.5000 ?"  # 1 / log2(4) - 1
    left, right = worst.locator("ol").all()
    assert left.locator("li > bdi").first.text_content() == "An abstract"
    assert left.locator("small").all_text_contents() == [
        "label 2 · now 3 · good",
        "label 0 · now 1 · <i>",
    ]
    assert right.locator(".hole small").all_text_contents() == ["hole · new"]
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    for width in (375, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        first, second = left.bounding_box(), right.bounding_box()
        assert first["x"] + first["width"] <= second["x"]
        assert first["y"] == second["y"]
