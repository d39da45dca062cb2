"""The dashboard on Postgres, with two replicas behind nginx, TLS and a path prefix."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium, visiting
from tests.support.certificates import self_signed
from tests.support.jobs import kernel, report_job
from tests.support.nginx import Nginx
from tests.support.processes import needs, wait_until
from tests.support.samples import entry, gemm
from tests.support.server import Server

pytestmark = [pytest.mark.cluster, needs("chromium")]

PREFIX = "/tools/tunecache"


@pytest.fixture(scope="module")
def ingress(postgres):
    """Signing in goes to the first replica without the prefix, and all else to the second one with it."""
    settings = {"database_url": postgres.new_database(), "admin_token": "secret", "path_prefix": f"{PREFIX}/"}
    with Server(**settings) as first, Server(**settings) as second:
        nginx = Nginx(
            lambda port: (
                f"""server {{
                listen 127.0.0.1:{port} ssl; ssl_certificate server.crt; ssl_certificate_key server.key;
                proxy_set_header Host $http_host;
                location {PREFIX}/sign-in {{ proxy_pass {first.url}/sign-in; }}
                location {PREFIX}/ {{ proxy_pass {second.url}; }}
                location / {{ return 410; }}
            }}"""
            )
        )
        self_signed(nginx)
        with nginx, chromium() as browser:
            yield browser, f"https://127.0.0.1:{nginx.port}{PREFIX}/", first, second


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.keyboard.press("Enter")


def test_session_from_one_replica_acts_on_the_other_until_its_token_is_revoked(ingress):
    browser, url, first, second = ingress
    ns, token = first.namespace(), first.new_token("admin")
    ns.write(entry("a", 1), entry("a", 2))
    with visiting(browser, url, ignore_https_errors=True) as page:
        page.goto(f"conflicts?namespace={ns.name}")
        sign_in(page, token["token"])
        page.get_by_text("Promote or dismiss").click()
        (cookie,) = page.context.cookies()
        assert (cookie["secure"], cookie["path"]) == (True, PREFIX)
        page.get_by_label("Reason").fill("faster")
        page.context.clear_cookies()
        page.get_by_role("button", name="Make it the winner").click()
        sign_in(page, token["token"])
        expect(page.get_by_label("Reason")).to_have_value("faster")
        page.get_by_role("button", name="Make it the winner").click()
        page.wait_for_url(f"{url}entries/*")
        assert ns.results(entry("a")) == [gemm(2)]
        wait_until(lambda: '"promote_form"' in second.log(), "the log line")
        assert '"sign_in"' in first.log() and '"sign_in"' not in second.log()

        first.http.post(f"/v1/tokens/{token['name']}/revoke").raise_for_status()
        page.get_by_role("link", name="Jobs").click()
        expect(page.get_by_label("Token")).to_be_visible()


def test_every_link_and_file_stays_below_the_prefix(ingress):
    browser, url, first, _ = ingress
    ns = first.namespace()
    ns.write(entry("gone"))
    ns.post("bump")
    ns.write(entry("a", 1), entry("a", 2), labels={"team": "vision"})
    ns.results(entry("missing"))
    report_job(ns, kernels=[kernel(entry("missing") | {"kind": "xla"}, "missed")])
    ns.get("stats")  # This makes the replica save its counts.
    addresses = "all => all.map(element => element.href || element.src || element.action)"
    with visiting(browser, url, ignore_https_errors=True) as page:
        page.goto(f"?namespace={ns.name}")
        sign_in(page, "secret")
        expect(page.locator("#charts canvas").first).to_be_visible()
        waiting, seen = [page.url], {f"{url}docs"}
        for address in waiting:
            assert page.goto(address).status == 200
            found = page.eval_on_selector_all("[href], [src], form", addresses)
            assert [link for link in found if not link.startswith(url)] == []
            for link in page.eval_on_selector_all("a[href]", addresses):
                if (path := link.partition("?")[0]) not in seen and ns.name in link and "#" not in link:
                    seen.add(path)
                    waiting.append(link)
        assert len(seen) >= 14

        assert page.goto("jobs/").url == f"{url}jobs/"
        page.goto("docs")
        expect(page.locator(".servers option")).to_have_text(PREFIX)
        page.goto("")
        page.get_by_role("button", name="Sign out").click()
        page.wait_for_url(f"{url}sign-in")
        assert page.context.cookies() == []
