"""The dashboard in a real Chromium."""

from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.support import programs

PATIENCE_MS = 30_000
# A name that is not localhost, so the page is no secure context. The browser maps it to loopback and resolves no other.
PLAIN_HOST = "dashboard.test"
FLAGS = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]
FLAGS += [f"--host-resolver-rules=MAP {PLAIN_HOST} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]

expect.set_options(timeout=PATIENCE_MS)


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=programs.chromium(playwright), args=FLAGS)


class Tab:
    def __init__(self, page, service):
        self.page, self.service = page, service
        self.complaints, self.urls, self.failures_expected = [], [], False
        page.set_default_timeout(PATIENCE_MS)
        page.on("console", lambda message: message.type == "error" and self.complaints.append(message.text))
        page.on("pageerror", lambda error: self.complaints.append(str(error)))
        page.on("request", lambda request: self.urls.append(request.url))
        page.on("framenavigated", lambda frame: self.urls.append(frame.url))

    def open(self, path="", token=None, url=None):
        self.page.goto(f"{url or self.service.url}/dashboard#/{path}")
        self.sign_in(token or self.service.env["EXPUNGE_TOKEN"])

    def sign_in(self, token):
        self.page.get_by_label("Token").fill(token)
        self.page.keyboard.press("Enter")

    def go(self, path):
        self.page.evaluate("path => { location.hash = `#/${path}` }", path)

    def tick(self):
        """Refreshes now, as a return to the tab does."""
        self.page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def shows(self, text):
        expect(self.page.get_by_text(text).first).to_be_visible()

    def has_state(self, state):
        expect(self.page.locator(".heading .badge").first).to_have_text(state)

    def preview(self, file, kind="Erase user", columns="", encoding=""):
        self.page.get_by_label("File").set_input_files(file)
        self.page.get_by_label("Kind").select_option(label=kind)
        self.page.get_by_label("Column mappings").fill(columns)
        self.page.get_by_label("Encoding").fill(encoding)
        self.button("Preview").click()

    @property
    def rows(self):
        return self.page.locator("tbody tr")
