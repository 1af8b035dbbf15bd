"""A real JupyterLab on loopback, and a Chromium that drives it."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
PATIENCE = 120_000  # milliseconds
expect.set_options(timeout=PATIENCE)


@contextmanager
def jupyter_lab(folder):
    """Yields a notebook's URL from its name. The user's own Jupyter settings play no part."""
    home, token = folder / ".jupyter", secrets.token_hex()
    places = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR")
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--ip=127.0.0.1", "--port=0"),
        f"--IdentityProvider.token={token}",
        "--ServerApp.allow_root=True",
        "--LabApp.expose_app_in_browser=True",
        "--LabApp.extension_manager=readonly",
        "--LabApp.news_url=None",
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    ]
    settings = home / "lab/user-settings/@jupyterlab/apputils-extension"
    settings.mkdir(parents=True, exist_ok=True)
    (settings / "notification.jupyterlab-settings").write_text('{"fetchNews": "false"}')
    environment = os.environ | dict.fromkeys(places, str(home))
    server = subprocess.Popen(command, cwd=folder, env=environment)
    try:
        record = home / f"jpserver-{server.pid}.json"
        while not (record.exists() and record.read_text().endswith("}")):
            assert server.poll() is None, "JupyterLab did not start"
            time.sleep(0.1)
        url = json.loads(record.read_text())["url"]
        yield lambda name: f"{url}lab/tree/{name}?reset&token={token}"
    finally:
        server.terminate()
        server.wait()


@contextmanager
def browser_page(width=1366, height=768):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])
        page = browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(PATIENCE)
        yield page
        browser.close()


def run_notebook(page, url):
    """Returns the explorer."""
    page.goto(url)
    page.wait_for_function(
        "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
    )
    page.evaluate("jupyterapp.commands.execute('notebook:run-all-cells').then(() => null)")
    explorer = page.locator(".kit-explorer")
    explorer.scroll_into_view_if_needed()
    return explorer
