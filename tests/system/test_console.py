"""The console, in headless Chromium."""

import http.client
import json
import re
import shutil
import signal
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.commands import Operator, create_topics, letter
from tests.support.fates import fate
from tests.support.process import Child
from tests.support.waiting import TIMEOUT, wait_for, wait_until

MARKUP = "<img src=x onerror=\"document.title='run'\"><b>bold</b>"

expect.set_options(timeout=TIMEOUT * 1000)


@pytest.fixture
def page():
    """Fails the test if the page meets a script error or asks anything of another host."""
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("the console is tested in Chromium, which is not on PATH")
    faults = []
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page = browser.new_page()
        page.set_default_timeout(TIMEOUT * 1000)
        page.on("pageerror", faults.append)
        page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or faults.append(r.url))
        yield page
    assert not faults


@pytest.fixture
def route(new_route):
    route = new_route(partitions=2, handler={"timeout": "10m"})
    create_topics(route, 2)
    return route


@pytest.fixture
def operator(route, tmp_path):
    return Operator(tmp_path, route)


@pytest.fixture
def url(operator, tmp_path):
    log = tmp_path / "console.log"
    with closing(Child(operator.command("console"), log)) as console:
        yield wait_until(lambda: re.search(r"http://\S+\n", log.read_text()))[0].strip()
        console.signal(signal.SIGINT)
        assert console.wait() == 0
    assert "Traceback" not in log.read_text()


def click(page, name):
    dialogs = page.locator("dialog")
    (dialogs.last if dialogs.count() else page).get_by_role("button", name=name, exact=True).click()


def test_a_stuck_partition_is_found_paused_skipped_and_resumed(route, operator, siding, url, page):
    route.source.produce_many([fate("hang"), b"ok", b"ok"], key="one", partition=1)
    siding(route)
    page.goto(url)
    expect(page.locator(".source strong")).to_have_text("3")
    expect(page.locator(".tier .label")).to_have_text("Retry in 300ms")
    assert "token" not in page.url

    page.locator(".source").click()
    row = page.locator("tbody tr").nth(1)
    row.get_by_role("button", name="Pause…").click()
    expect(page.locator("dialog")).to_contain_text("Records waiting3")
    assert operator.partitions()[1]["state"] != "paused"
    click(page, "Pause")
    expect(row.locator(".badge")).to_have_text("paused")
    assert operator.partitions()[1]["state"] == "paused"

    row.get_by_role("button", name="Skip…").click()
    expect(page.locator("dialog")).to_contain_text("1 unfinished record would move")
    click(page, "Skip")
    assert [dead.origin for dead in route.dlq.read(1)] == [(1, 0)]
    row.get_by_role("button", name="Resume…").click()
    click(page, "Resume")
    route.app.wait_until_done([(1, 1), (1, 2)])


def test_a_locked_key_is_shown_as_text_and_freed_by_a_skip(route, siding, url, page):
    route.settings["tiers"] = ["1h"]
    route.source.produce_many([fate("error"), b"ok", b"ok"], key=MARKUP, partition=1)
    siding(route)
    page.goto(url)
    page.get_by_role("link", name="2 records behind 1 locked key").click()
    row = page.locator("table").last.locator("tbody tr", has_text="onerror")
    expect(row.locator("code")).to_have_text(MARKUP)

    row.get_by_role("button", name="Skip…").click()
    expect(page.locator("dialog")).to_contain_text("1 unfinished record would move")
    click(page, "Skip")
    route.app.wait_until_done([(1, 1), (1, 2)])
    expect(page.locator("table")).to_have_count(1)


def test_dead_letters_are_searched_read_as_text_replayed_and_discarded(route, operator, url, page):
    def timed_out(n):
        return letter(route, n, cause="timeout", error=f"order {n} took too long")

    route.dlq.write(map(timed_out, range(5)))
    nasty = MARKUP.encode()
    route.dlq.write([letter(route, 9, 1, nasty, nasty, [(MARKUP, nasty)], error=MARKUP)])
    page.goto(url)
    page.locator(".dlq").click()
    expect(page.locator(".problems a")).to_have_text(["order * took too long", MARKUP])

    page.locator(".problems a").first.click()
    expect(page.locator(".problems h2")).to_have_text("5 dead letters in 1 group")
    click(page, "Replay…")
    expect(page.locator("dialog")).to_contain_text("Would be replayed5")
    assert route.due.count() == 0
    route.dlq.write([timed_out(5)])
    click(page, "Replay 5")
    expect(page.locator("dialog")).to_contain_text("Done.")
    assert [copy.origin[1] for copy in route.due.read()] == [0, 1, 2, 3, 4]
    click(page, "Close")

    page.get_by_role("link", name="Dead letters").click()
    expect(page.locator(".problems h2")).to_have_text("2 dead letters in 2 groups")
    page.get_by_label("Key").fill(MARKUP)
    click(page, "Search")
    expect(page.locator(".letters tbody tr")).to_have_count(1)
    click(page, "1:0")
    expect(page.locator("dialog pre")).to_have_text([MARKUP, MARKUP])
    expect(page.locator("dialog .header")).to_have_text(f"{MARKUP}: {MARKUP}")
    assert page.locator("main img, main b, dialog img, dialog b").count() == 0
    click(page, "Discard…")
    click(page, "Discard 1")
    wait_for(operator.ids, ["0:5"])

    page.evaluate("sessionStorage.clear()")
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("siding console")


def test_a_slow_replay_outlasts_its_page_and_can_be_stopped(route, operator, url, page):
    route.dlq.write(letter(route, n) for n in range(1000))
    page.goto(url)
    page.locator(".dlq").click()
    click(page, "Replay…")
    page.get_by_label("Most records a second").fill("5")
    click(page, "Replay 1,000")
    route.due.read(1)
    page.reload()
    click(page, "Replay…")
    click(page, "Stop")
    expect(page.locator("dialog")).to_contain_text("The rest is still pending")
    assert 0 < len(operator.ids()) == 1000 - route.due.count()


def test_a_request_needs_the_token_and_the_right_host_and_origin(route, operator, url):
    address = urlsplit(url)
    token = {"Authorization": f"Bearer {address.fragment.removeprefix('token=')}"}
    request = json.dumps({"route": f"{route.source.name}:{route.group}"})

    def status(headers, path="/api/pause", method="POST", body=request):
        with closing(http.client.HTTPConnection(address.hostname, address.port)) as connection:
            connection.request(method, path, body, headers)
            return connection.getresponse().status

    assert address.hostname == "127.0.0.1"
    assert [status({}), status({"Authorization": "Bearer é"})] == [401, 401]
    for foreign in ({"Host": "example.test"}, {"Origin": "http://example.test"}, {"Origin": "null"}):
        assert status(token | foreign) == 403
    assert status({"Host": "example.test"}, "/", "GET", None) == 403
    assert [status(token, path, "GET", None) for path in ("/api/pause", "/../server.py")] == [404, 404]
    assert [status(token, body=body) for body in ("{", '{"route": "other"}', '{"rate": 0}')] == [400] * 3
    assert operator.partitions()[0]["state"] == "unowned"
    assert status(token | {"Origin": f"http://{address.netloc}"}) == 200
    assert operator.partitions()[0]["state"] == "paused"
