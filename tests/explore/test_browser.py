"""explore.ipynb in a real JupyterLab."""

import shutil
from pathlib import Path

import pytest

import kit
from kit.preprocess.folder import read_recipe

expect = pytest.importorskip("playwright.sync_api").expect
from tests.explore import lab  # noqa: E402

NOTEBOOK = Path(__file__).parents[2] / "notebooks" / "explore.ipynb"
# Whatever has more in it than it has room for, or sticks out of the explorer.
CLIPPED = """root => [...root.querySelectorAll('label, button, td, th, svg, img, .widget-readout')]
    .filter(e => e.checkVisibility() && !e.closest('.kit-pad'))
    .filter(e => e.scrollWidth > e.clientWidth + 1
        || e.getBoundingClientRect().right > root.getBoundingClientRect().right + 1)
    .map(e => e.outerHTML.slice(0, 200))"""


@pytest.mark.skipif(not lab.CHROMIUM, reason="no chromium on PATH")
def test_a_case_a_recipe_and_a_gallery_each_change_the_picture(tmp_path):
    shutil.copy(NOTEBOOK, tmp_path)
    with lab.jupyter_lab(tmp_path) as url, lab.browser_page() as page:
        explorer = lab.run_notebook(page, url(NOTEBOOK.name))

        def control(label):
            return explorer.get_by_label(label, exact=True)

        def picture(name):
            return explorer.get_by_role("img", name=name, exact=True)

        def on_screen(name):
            expect(picture(name)).to_be_visible()
            expect(explorer.locator(".kit-busy")).to_have_text("")
            return picture(name).screenshot()

        def changes(name, action):
            """Both in what was sent, and on the screen."""
            bitmap = picture(name).locator("image")
            sent, seen = bitmap.get_attribute("href"), on_screen(name)
            action()
            expect(bitmap).not_to_have_attribute("href", sent)
            assert on_screen(name) != seen
            assert explorer.evaluate(CLIPPED) == []

        def open_tab(name):
            explorer.get_by_role("tab", name=name).click()

        expect(explorer).to_contain_text("Patient 101")
        changes("L CC", lambda: explorer.get_by_role("listbox").select_option(index=8))
        expect(explorer).to_contain_text("Patient 103, image 9, L CC")

        open_tab("Recipe")
        changes("Model input", lambda: control("crop").select_option("none"))
        expect(explorer).to_contain_text("differs from the ensemble's: crop none, not profile")
        explorer.get_by_role("button", name="Save recipe").click()
        expect(explorer).to_contain_text("Saved.")
        assert read_recipe(tmp_path / "my_recipe.json") == kit.Recipe(crop="none")

        open_tab("Pipeline")
        before, size = picture("Magnified").get_attribute("src"), picture("Windowed").bounding_box()
        place = {"x": size["width"] * 0.27, "y": size["height"] * 0.77}
        picture("Windowed").click(position=place, force=True)
        expect(picture("Magnified")).not_to_have_attribute("src", before)
        expect(control("Row")).to_have_value("1079")
        expect(control("Column")).to_have_value("297")
        assert explorer.evaluate(CLIPPED) == []

        def open_a_false_positive():
            open_tab("Review")
            expect(explorer.locator(".kit-headline")).to_contain_text("pF10.750")
            control("Gallery").select_option("False positives")
            expect(explorer.locator(".kit-tile:visible")).to_have_count(1)
            assert explorer.evaluate(CLIPPED) == []
            picture("105/17").click(force=True)
            expect(explorer).to_contain_text("Patient 105, image 17")

        open_tab("Cases")
        changes("L CC", open_a_false_positive)

        open_tab("Review")
        explorer.locator(".kit-review").get_by_role("slider").press("End")
        expect(explorer.locator(".kit-headline")).to_contain_text("pF10.000")
        expect(page.locator(".kit-error, [data-mime-type*=stderr]")).to_have_count(0)
