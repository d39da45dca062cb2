import json
import re
import signal
from contextlib import contextmanager

import httpx
import pytest
from playwright.sync_api import expect

from tests.support.browser import PHONE, chromium, visiting
from tests.support.jobs import job_ids, kernel, report_job
from tests.support.processes import Process, needs, wait_until
from tests.support.samples import CLASSIC, FINGERPRINT, H100, entry, gemm, json_entry
from tests.support.server import COMMAND, Server, bearer, environment, run

pytestmark = needs("chromium")

PAGES = ["/", "/jobs", "/devices", "/labels", "/misses", "/entries", "/conflicts", "/audit"]
MARKUP = '</pre></script>"><img src=x onerror=alert(1)><b id=planted>{{7*7}}&amp;'


@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture(scope="module")
def filled():
    with Server(admin_token="secret") as server:
        ns = server.namespace("default")
        ns.write(entry("before the bump"))
        ns.post("bump", reason="a new driver")
        ns.cli("push", CLASSIC / "results.pb", FINGERPRINT / "cache.pb", "--label", "project=vision")
        stored = [
            stored_entry for stored_entry in ns.get("entries")["entries"] if stored_entry["kind"] == "xla"
        ]
        keys = [
            {part: stored_entry[part] for part in ("device", "hlo", "version")} for stored_entry in stored
        ]
        ns.results(*keys, {**keys[0], "device": H100.replace("9.10.0", "9.12.0")})
        ns.write({**keys[0], "result": gemm(7)}, {"digest": "k" * 43, "result": gemm(1)})
        ns.results({"digest": "m" * 43})
        ns.write(json_entry("triton", "a"), json_entry("triton", "a", 8))
        long_name = "x" * 63
        for outcome in ("hit", "missed"):
            kernels = [kernel(key | {"kind": "xla"}, outcome, config=gemm(1)) for key in keys[:3]]
            for _rank in range(2):
                report_job(
                    ns,
                    group=outcome,
                    kernels=kernels,
                    counts={"artifacts_reused": 1000, "artifacts_built": 1, "compile_saved_seconds": 100_000},
                    devices=[H100],
                    program=long_name,
                    labels={"host": long_name * 4},
                )
        server.namespace(long_name).write(entry("a"), labels={long_name: long_name * 4})
        yield server


@contextmanager
def signed_in(browser, server, token="secret", **options):
    with visiting(browser, server.url, **options) as page:
        page.goto("/")
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Overview")).to_be_visible()
        yield page


def every_page(page, query=""):
    """Open each list page, and the detail pages of its first and last rows."""
    for path in PAGES:
        assert page.goto(path + query).status == 200
        links = [anchor.get_attribute("href") for anchor in page.locator("td.kernel a").all()]
        yield path
        for link in links[:1] + links[-1:]:
            assert page.goto(link).status == 200
            yield link
            if path == "/jobs" and page.locator("td.kernel a[href*=misses]").count():
                page.locator("td.kernel a").first.click()
                expect(page.get_by_role("heading", name="Key", exact=True)).to_be_visible()
                yield page.url


@pytest.mark.parametrize("options", [{}, {**PHONE, "color_scheme": "dark"}], ids=["desktop", "phone"])
def test_every_page_shows_full_and_empty_and_fits_the_screen(browser, filled, options):
    with signed_in(browser, filled, **options) as page:
        for query, empty in (("", False), ("?namespace=fresh", True)):
            for path in every_page(page, query):
                assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"], (
                    path
                )
                assert page.locator(".empty").count() == (empty and path != "/audit"), path


@pytest.mark.parametrize("options", [{}, PHONE], ids=["desktop", "phone"])
def test_jobs_are_filtered_and_compared(browser, filled, options):
    with signed_in(browser, filled, **options) as page:
        page.get_by_role("link", name="Jobs", exact=True).click()
        page.get_by_label("Device", exact=True).fill("H200")
        page.keyboard.press("Enter")
        expect(page.get_by_text("No job of the last 24 hours matches")).to_be_visible()
        page.get_by_label("Device", exact=True).fill("h100")
        page.keyboard.press("Enter")
        for job in job_ids(filled.namespace("default")):
            page.get_by_label(f"Compare job {job}").check()
        page.get_by_role("button", name="Compare two jobs").click()
        expect(page.get_by_role("heading", name="Different outcomes (3)")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]


def test_long_names_fit_a_phone_and_the_menu_closes_on_escape(browser, filled):
    token = filled.new_token("admin", name="t" * 63)["token"]
    with signed_in(browser, filled, token, **PHONE) as page:
        for path in every_page(page, f"?namespace={'x' * 63}"):
            assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"], path
        page.locator(".menu summary").click()
        expect(page.locator(".menu ul")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]
        page.keyboard.press("Escape")
        expect(page.locator(".menu ul")).to_be_hidden()


def test_signing_in_again_returns_to_the_page_and_the_form(browser, filled):
    ns = filled.namespace()
    ns.write(entry("f16[2,3]"), entry("f16[2,3]", 2))
    with signed_in(browser, filled) as page:

        def sign_in_again():
            page.get_by_label("Token").fill("secret")
            page.keyboard.press("Enter")

        page.context.clear_cookies()
        page.goto(f"/conflicts?namespace={ns.name}&q=f16[2,3]")
        sign_in_again()
        page.get_by_text("Promote or dismiss").click()
        page.get_by_label("Reason").fill("noise & more")
        page.context.clear_cookies()
        page.get_by_role("button", name="Dismiss it").click()
        sign_in_again()
        expect(page.get_by_role("searchbox")).to_have_value("f16[2,3]")
        expect(page.get_by_label("Reason")).to_have_value("noise & more")
        page.get_by_role("button", name="Dismiss it").click()
        expect(page.get_by_role("heading", name="Config", exact=True)).to_be_visible()
    assert ns.get("conflicts")["conflicts"] == []


def test_chart_is_drawn_with_the_bump_marked_in_either_theme(browser, filled):
    with signed_in(browser, filled) as page:
        has_colour = """(wanted) => {
            const canvas = document.querySelector("#charts canvas");
            const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
            const isNear = (at) => wanted.every((part, k) => Math.abs(pixels[at + k] - part) < 4);
            return pixels.some((_, at) => at % 4 == 0 && isNear(at));
        }"""
        light_bump, dark_bump = [0x6D, 0x3F, 0xD1], [0xB7, 0x9C, 0xFF]
        wait_until(lambda: page.evaluate(has_colour, light_bump), "the mark")
        expect(page.get_by_text("Bump to namespace version 23")).to_be_visible()
        expect(page.locator("#charts .u-legend").first).to_contain_text("%")
        page.get_by_role("button", name="Dark theme").click()
        wait_until(lambda: page.evaluate(has_colour, dark_bump), "the mark to be drawn again")
        page.reload()
        expect(page.locator("body")).to_have_css("background-color", "rgb(15, 19, 24)")


def test_miss_page_shows_the_part_that_differed(browser, filled):
    with signed_in(browser, filled) as page:
        page.get_by_role("link", name="Known under another DNN").click()
        page.locator("td.kernel a").click()
        expect(page.get_by_role("region", name="What differs").get_by_role("cell")).to_have_text(
            ["DNN version: 9.12.0", "DNN version: 9.10.0"]
        )
        page.get_by_role("region", name="Nearest entries").get_by_role("link").first.click()
        digest = page.url.partition("?")[0].rpartition("/")[2]
        assert (
            page.locator("pre.hlo").text_content()
            == filled.namespace("default").get(f"entries/{digest}")["hlo"]
        )


def test_search_and_promotion_work_by_keyboard_alone(browser, filled):
    ns = filled.namespace()
    ns.write(*(entry(f"kernel {number}") for number in range(60)), entry("100%_odd"), entry("100%_odd", 2))
    with signed_in(browser, filled) as page:

        def tab_to(locator):
            expect(locator).to_be_attached()
            for _ in range(120):
                page.keyboard.press("Tab")
                if locator.evaluate("element => element === document.activeElement"):
                    return page.keyboard
            raise AssertionError("not reached by keyboard")

        page.goto(f"/?namespace={ns.name}")
        tab_to(page.get_by_role("navigation", name="Pages").get_by_text("Entries")).press("Enter")
        tab_to(page.get_by_role("link", name="Older")).press("Enter")
        expect(page.locator("tbody tr")).to_have_count(11)
        tab_to(page.get_by_role("searchbox")).type("HLO 0%_\n")
        tab_to(page.get_by_role("link", name="hlo 100%_odd"))
        expect(page.locator("tbody tr")).to_have_count(1)
        page.keyboard.press("Enter")
        tab_to(page.get_by_text("Promote")).press("Enter")
        tab_to(page.get_by_label("Reason")).type("it is faster\n")
        expect(page.locator(".results > li > div > code")).to_have_text([gemm(2), gemm(1)])
        assert ns.results(entry("100%_odd")) == [gemm(2)]
        tab_to(page.get_by_role("link", name="Audit log")).press("Enter")
        expect(page.locator("tbody tr").first).to_contain_text("it is faster")


@pytest.mark.parametrize("device", [{}, PHONE], ids=["desktop", "phone"])
def test_undo_is_previewed_and_confirmed_from_the_audit_log(browser, filled, device):
    ns = filled.namespace()
    ns.write(entry("a", device=MARKUP), entry("b"))
    ns.post("bump", reason=MARKUP)
    ns.write(entry("b", 2))
    with signed_in(browser, filled, **device) as page:
        page.goto("/audit")
        page.get_by_role("link", name="Undo change").first.click()
        expect(page.get_by_role("heading", name="2 entries will come back")).to_be_visible()
        expect(page.get_by_text("1 entry written since then will give way")).to_be_visible()
        assert page.locator("#planted").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
        assert ns.results(entry("b")) == [gemm(2)]
        page.get_by_label("Reason").fill("a mistake")
        page.get_by_role("button", name="Undo the bump").click()
        expect(page.locator("tbody tr").first).to_contain_text("which brought back 2 entries")
        expect(page.locator("tbody tr").nth(1)).to_contain_text("Undone")
        assert ns.results(entry("b")) == [gemm(1)]
        page.goto(f"/?namespace={ns.name}")
        expect(page.locator(".marks")).to_contain_text("Undo")


def test_undo_page_and_form_need_an_admin_of_the_namespace_and_our_own_page(filled):
    ns = filled.namespace()
    ns.write(entry("a"))
    ns.post("bump")
    path = f"/audit/{ns.post('undo', dry_run=True)['event']['id']}/undo?namespace={ns.name}"
    for token in (filled.new_token("write"), filled.new_token("admin", "default")):
        for method in ("GET", "POST"):
            assert filled.http.request(method, path, headers=bearer(token)).status_code == 403
    assert filled.http.post(path, headers={"Sec-Fetch-Site": "same-site"}).status_code == 403
    assert ns.results(entry("a")) == [None]


def test_reader_is_offered_no_change_and_can_sign_out(browser, filled):
    with signed_in(browser, filled, filled.new_token("read", "default")["token"]) as page:
        page.goto("/conflicts")
        expect(page.get_by_text("Conflict", exact=True).first).to_be_visible()
        expect(page.get_by_text(re.compile("Promote|Audit log"))).to_have_count(0)
        page.get_by_role("button", name="Sign out").click()
        page.goto("/misses?window=7d")
        page.get_by_label("Token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("wrong")
        assert "401" in page.problems.pop()
        page.get_by_label("Token").fill(" secret ")
        page.keyboard.press("Enter")
        page.wait_for_url("**/misses?window=7d")


def test_markup_stays_text(browser, filled):
    ns, labels = filled.namespace(), {"project": MARKUP + "'"}
    odd = entry(MARKUP + "'", device=MARKUP)
    ns.write(entry("gone"), labels=labels)
    ns.post("invalidate", labels=labels, reason=MARKUP)
    ns.write(odd, {**odd, "result": f"other {{ name: {json.dumps(MARKUP)} }}"}, labels=labels)
    ns.post("links", model=MARKUP, kernels=[{"hlo": odd["hlo"], "op_names": [MARKUP]}])
    ns.post("lookup", keys=[{"device": MARKUP + "2", "hlo": odd["hlo"]}], labels=labels)
    missed = kernel(odd | {"device": MARKUP + "2"}, "tuned", config=MARKUP, upload="stored")
    jobs = [
        report_job(ns, program=MARKUP, labels=labels, devices=[MARKUP], kernels=kernels)
        for kernels in ([missed], [])
    ]
    with signed_in(browser, filled) as page:
        for path in every_page(page, f"?namespace={ns.name}"):
            assert page.locator("#planted, main img").count() == 0, path
            assert path == "/" or MARKUP in page.locator("main").text_content(), path
        page.goto(f"/jobs/compare?namespace={ns.name}&job={jobs[0]}&job={jobs[1]}")
        assert page.locator("#planted").count() == 0 and MARKUP in page.locator("table").last.text_content()
        page.goto(f"/conflicts?namespace={ns.name}")
        page.locator("a.tag").first.click()
        expect(page.get_by_label("Label", exact=True)).to_have_value(f"project={MARKUP}'")
        expect(page.locator("tbody tr")).to_have_count(1)


def test_unknown_address_is_a_page_for_a_browser_and_a_problem_for_others(filled):
    page = filled.http.get("/tokens", headers={"Accept": "text/html"})
    assert (page.status_code, "Go to the overview" in page.text) == (404, True)
    assert filled.http.get("/tokens").json()["status"] == 404


def test_api_reference_works_offline(browser, filled):
    with visiting(browser, filled.url) as page:
        page.goto("/docs")
        page.get_by_text("/healthz").click()
        page.get_by_role("button", name="Try it out").click()
        page.get_by_role("button", name="Execute").click()
        expect(page.locator(".live-responses-table")).to_contain_text('"ok"')


@pytest.mark.cluster
def test_demo_fills_the_dashboard_says_that_it_is_synthetic_and_leaves_nothing(browser, embedded):
    assert "cannot listen" in run("demo", "--port", embedded.port, status=1).stderr
    demo = Process()
    demo.start = lambda: demo
    with demo:
        settings = environment(database_url="sqlite:///real.db", admin_token="x") | {
            "TMPDIR": str(demo.folder)
        }
        demo.spawn([*COMMAND, "demo", "--port", demo.port], settings)
        demo.wait_ready(lambda: "The demo is at" in demo.log())
        url = f"http://127.0.0.1:{demo.port}"
        with visiting(browser, url) as page:
            for _ in every_page(page):
                expect(page.get_by_role("note")).to_contain_text("synthetic")
                expect(page.locator(".empty")).to_have_count(0)
        kinds = httpx.get(f"{url}/v1/namespaces/default/stats?group_by=kind").json()["groups"]
        assert [group["group"]["kind"] for group in kinds if 0.8 < group["hit_rate"] < 1] == ["xla", "triton"]
        demo.signal(signal.SIGTERM)
        assert demo.process.wait(60) == 0
        assert [path.name for path in demo.folder.iterdir()] == ["log"]
        assert "Traceback" not in demo.log()
