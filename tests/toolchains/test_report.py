import os
import re
import shutil
from xml.etree import ElementTree

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from support.checks import compiled
from support.command import edgegen, saved, small_cnn
from support.models import Net
from support.requirements import require_tools

from edgegen.analysis.charts import ARENA_HEIGHT, TOP, arena_picture

HOSTILE = ("</title></svg><script>alert(1)</script>", '"><img src=x onerror=alert(1)>', "{{ 7 * 7 }} &amp;")


@pytest.fixture(scope="module")
def browser():
    require_tools("chromium", "chromedriver", "cc")
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    for flag in (
        "headless",
        "disable-gpu",
        "disable-quic",
        "disable-background-networking",
        "disable-component-update",
    ):
        options.add_argument(f"--{flag}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def opened(browser, job, tmp_path):
    result = edgegen("report", *job, "-o", tmp_path / "page.html", "--json").json
    browser.get((tmp_path / "page.html").as_uri())
    return result


def sorted_by(browser, heading):
    """Clicks the heading, and gives the layers' indices from the top."""
    browser.find_element(By.XPATH, f"//th[.='{heading}']").click()
    return [int(cell.text) for cell in browser.find_elements(By.CSS_SELECTOR, "td:first-child")]


def assert_sound(browser, result):
    macs = [layer["macs"] for layer in result["layers"]]
    assert [macs[index] for index in sorted_by(browser, "MACs")] == sorted(macs, reverse=True)
    assert [macs[index] for index in sorted_by(browser, "MACs")] == sorted(macs)
    operations = [result["layers"][index]["operation"] for index in sorted_by(browser, "layer")]
    assert operations == sorted(operations)
    assert len(browser.find_elements(By.TAG_NAME, "script")) == 1
    assert not browser.find_elements(By.CSS_SELECTOR, "img, b")
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []
    assert browser.get_log("browser") == []


def test_the_table_sorts_and_names_stay_text(browser, tmp_path):
    result = opened(browser, small_cnn(tmp_path, HOSTILE, output="<b>scores"), tmp_path)
    assert_sound(browser, result)
    text = browser.find_element(By.TAG_NAME, "table").get_attribute("textContent")
    assert all(name in text for name in HOSTILE)


def test_awkward_names(browser, tmp_path):
    """Keywords of C, names that differ only in punctuation, the ends of a comment and a script, and no name at all."""
    net = Net()
    a, b, c = (net.input(1, 4, name=name) for name in ("a.b:0", "a_b/0", "while"))
    x = net.Gemm(net.Sub(a, b, name="*/ text /*"), net.weights(4, 4), name="first line\nsecond line")
    x = net.Relu(x, name="</script>", outputs=["y.0"])
    product = net.Mul(x, c, name="switch", outputs=["y_0"])
    difference = net.Sub(product, a, outputs=["durée_时间"])
    net.nodes[-1].name = ""
    assert_sound(browser, opened(browser, saved(tmp_path, net, x, product, difference), tmp_path))
    assert "*/ text /*" in browser.find_element(By.TAG_NAME, "table").get_attribute("textContent")


def test_the_page_follows_a_dark_theme(browser, tmp_path):
    opened(browser, [*small_cnn(tmp_path), "--target", "portable"], tmp_path)
    brightness = {}
    for theme in ("dark", "light"):
        features = [{"name": "prefers-color-scheme", "value": theme}]
        browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})
        colour = browser.find_element(By.TAG_NAME, "body").value_of_css_property("background-color")
        brightness[theme] = int(re.findall(r"\d+", colour)[1])
    assert brightness["dark"] < 64 and brightness["light"] > 192


def test_the_arena_picture_is_to_scale(tmp_path):
    plan = compiled(*small_cnn(tmp_path)[::2]).program.plan
    picture = ElementTree.fromstring(arena_picture(plan))
    boxes = picture.find("{*}g[@class='buffers']")
    tops = [float(box.get("y")) for box in boxes]
    pixels_a_byte = ARENA_HEIGHT / plan.arena_bytes
    assert tops == pytest.approx(
        [TOP + (plan.arena_bytes - each.end) * pixels_a_byte for each in plan.buffers], abs=0.1
    )
    floor = float(picture.find("{*}line[@class='floor']").get("y1"))
    assert floor == pytest.approx(TOP + (plan.arena_bytes - plan.floor_bytes) * pixels_a_byte, abs=0.1)
