"""The report's files, and how they look in a browser and on a terminal."""

import base64
import csv
import io
import math
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from markdown_it import MarkdownIt
from PIL import Image
from rich.console import Console
from selenium.webdriver import ActionChains
from selenium.webdriver.support.select import Select

from tests.browser import console_errors, in_sight, prefer, requests, resize
from tests.report.layout import check_labels
from tests.report.made_up import FAILED, PENDING, advisor, arms, noisy, stored
from tests.servers import require, wait_for
from trustlab.plugin.figures import Chart, Lines, Series, Table
from trustlab.report import tables, terminal
from trustlab.report.build import build, figure
from trustlab.report.sections import contents
from trustlab.stats.intervals import Estimate
from trustlab.store.run.records import Log
from trustlab.store.sweep import Sweep
from trustlab.wording import spoken

NAMES = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    r"_a $\frac{$ b^c & 5% #1 ~",
    r"[x](y) *z* `w` a|b \input{x}",
    "=SUM(1) --- ../../up",
    "[bold]é λ 日本 :smile:",
]
SMALL = {"arms": arms("slow", "fast"), "seeds": 2}


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    """A built report, in which a user has typed odd text wherever they could."""
    metric = NAMES[0] + NAMES[2]

    def metrics(arm, run):
        return (
            FAILED if run.seed == 2 else {at: {metric: run.seed + len(arm.name), NAMES[4]: 1} for at in NAMES}
        )

    spec = {"name": "<i>&$x$", "description": NAMES[1], "arms": arms(*NAMES), "seeds": 3, "metric": metric}
    sweep = stored(tmp_path_factory.mktemp("odd"), spec, metrics, lambda *_: {NAMES[2]: [(1, 1), (2, 2)]})
    for run in sweep.arms[0].runs:
        sweep.runs.add_to_log(run.id, Log(0, b"</script><!--<b>\x1b[1m?\n5%%\r100%% of seed %d\n" % run.seed))
    build(sweep)
    return sweep


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """A built report in which lower is better, so that the worst seeds are those on the right."""
    scores = {"slow": [10, 20, 30], "fast": [50, 90, 55]}
    spec = SMALL | {"seeds": 3, "goal": "min"}
    sweep = stored(
        tmp_path_factory.mktemp("plain"),
        spec,
        lambda arm, run: {"clean": {"return": scores[arm.name][run.seed]}},
    )
    for arm in sweep.arms:
        for run in arm.runs:
            sweep.runs.add_to_log(
                run.id, Log(0, ("line\n" * 200 + f"the end of {arm.name} {run.seed}").encode())
            )
    build(sweep)
    return sweep


def find(browser, css):
    return browser.find_element("css selector", css)


def texts(browser, css):
    script = "return [...document.querySelectorAll(arguments[0])].map(each => each.textContent)"
    return browser.execute_script(script, css)


def test_report_opens_with_no_error_and_no_request_and_names_and_logs_stay_text(odd, browser):
    browser.get((odd.path / "report.html").as_uri())
    find(browser, ".worst a").click()
    assert console_errors(browser) == [] and len(requests(browser)) == 1
    assert len(texts(browser, "script")) == 2 and texts(browser, "i, b, [onerror]") == []
    assert set(NAMES) <= set(texts(browser, "td"))
    assert texts(browser, "#run h2, #run .warning, #run figure figcaption, #run-log pre") == [
        f"{NAMES[0]} · seed 2 (failed)",
        "ValueError: out of <b>range</b>",
        spoken(NAMES[2]),
        "</script><!--<b>?\n100% of seed 2",
    ]


@pytest.mark.parametrize(("width", "scheme"), [(1280, "light"), (390, "dark")])
def test_the_worst_seeds_log_is_two_clicks_from_the_verdict(plain, browser, width, scheme):
    resize(browser, width, 700)
    prefer(browser, scheme)
    browser.get((plain.path / "report.html").as_uri())
    assert texts(browser, ".verdict + .worst a") == ["fast · seed 1 (90)", "slow · seed 2 (30)"]
    corner = Image.open(io.BytesIO(find(browser, "#figure-seeds img").screenshot_as_png)).convert("L")
    assert (corner.getpixel((2, 2)) < 40) == (scheme == "dark")
    find(browser, ".worst a").click()
    find(browser, "#run a[href='#run-log']").click()
    log = find(browser, "#run-log pre")
    assert in_sight(browser, log) and log.text.endswith("the end of fast 1")
    assert (
        browser.execute_script("e = arguments[0]; return e.scrollHeight - e.scrollTop - e.clientHeight", log)
        < 2
    )
    assert texts(browser, "#run-settings dl:first-of-type div") == ["agent.lr0.0002"]


@pytest.mark.parametrize("width", [1280, 390])
def test_a_seeds_dot_opens_that_seed(plain, browser, width):
    """The dot is found by its colour in the picture, and not by the places that the page was given."""
    resize(browser, width, 900)
    browser.get((plain.path / "report.html").as_uri())
    image = find(browser, "#figure-seeds img")
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", image)
    pixels = np.asarray(Image.open(io.BytesIO(image.screenshot_as_png)).convert("RGB"), dtype=int)
    orange = (pixels[..., 0] - pixels[..., 2] > 80) & (pixels[..., 1] < 190)
    y, x = np.nonzero(orange[: np.nonzero(orange.sum(axis=1) > 50)[0][0] - 5])  # Above the interval.
    across, down = x.max() - pixels.shape[1] // 2, y[x.argmax()] - pixels.shape[0] // 2
    ActionChains(browser).move_to_element_with_offset(image, int(across), int(down)).click().perform()
    assert texts(browser, "#run[open] h2") == ["fast · seed 1 (90)"]
    assert len(texts(browser, "#run figure:first-child path:not(.grid)")) == 3
    Select(find(browser, "#run select")).select_by_index(2)
    assert find(browser, "#run-log pre").get_attribute("textContent").endswith("the end of fast 0")


def test_nothing_is_cropped_on_a_phone(odd, browser):
    resize(browser, 390, 6000)
    browser.get((odd.path / "report.html").as_uri())
    hidden = """return [...document.querySelectorAll('html, figure, .scroll, pre, dialog .body')]
        .map(each => each.scrollWidth - each.clientWidth)"""
    wait_for(lambda: set(browser.execute_script(hidden)) == {0}, "the tables to fit")
    assert browser.execute_script("return [...document.images].map(each => each.naturalWidth)") == [700] * 2
    labels = (
        "return [...document.querySelectorAll('#table-lost tr:first-child td')].map(e => e.dataset.label)"
    )
    assert browser.execute_script(labels) == [None, "Seed", "Outcome", "Steps", "Cause"]
    find(browser, ".worst a").click()
    assert set(browser.execute_script(hidden)) == {0}


def test_a_page_that_is_mailed_alone_has_every_file_that_it_links_to(plain, browser, tmp_path):
    browser.get(Path(shutil.copy(plain.path / "report.html", tmp_path)).as_uri())
    links = browser.execute_script(
        "return [...document.links].map(a => [a.dataset.file, a.getAttribute('href')])"
    )
    assert all(address.startswith("#") for file, address in links if not file)
    held = {file: base64.b64decode(address.partition(",")[2]) for file, address in links if file}
    stored = (path for path in plain.path.glob("[ft]*s/*") if "narrow" not in path.name)
    assert held == {f"{path.parent.name}/{path.name}": path.read_bytes() for path in stored}
    browser.execute_cdp_cmd(
        "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)}
    )
    find(browser, "#table-arms [download$=csv]").click()
    wait_for((tmp_path / "arms.csv").exists, "the download")
    assert (tmp_path / "arms.csv").read_text().splitlines()[1].startswith("slow,3,20.00,")


def test_in_a_frame_like_mlflows_links_work_and_a_table_is_shown_as_text(plain, browser):
    browser.execute_script(
        """const frame = document.body.appendChild(document.createElement("iframe"));
        Object.assign(frame, {sandbox: "allow-scripts", width: 900, height: 600});
        frame.src = URL.createObjectURL(new Blob([arguments[0]], {type: "text/html"}));""",
        (plain.path / "report.html").read_text(),
    )
    browser.switch_to.frame(0)
    try:
        wait_for(lambda: "figures/seeds.pdf" in texts(browser, ".files span"), "the frame")
        browser.find_element("link text", "Reproduce").click()
        assert browser.execute_script("return scrollY") > 1000
        browser.execute_script("arguments[0].click()", find(browser, "#table-arms [download$=tex]"))
        assert texts(browser, "#file[open] pre") == [(plain.path / "tables/arms.tex").read_text()]
    finally:
        browser.switch_to.default_content()


def test_the_report_of_a_released_sweep_holds_none_of_the_secrets_that_it_stored(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "store/format-1-with-scripts/runs/keyed", tmp_path / "keyed")
    build(Sweep.open(tmp_path, "keyed"))
    page = (tmp_path / "keyed/report.html").read_text()
    assert "lr=0.5, api_key=\\u0027***" in page and "made-up-" + "key" not in page


def test_no_column_is_out_of_sight_on_a_laptop(tmp_path, browser):
    names = ["return", "W" * 60, "日本語" * 9, *(f"mean_episode_measure_{i}" for i in range(20))]

    def metrics(arm, run):
        return FAILED if run.seed == 2 else {"clean": dict.fromkeys(names, -1234567.0 - run.seed)}

    sweep = stored(tmp_path, {"arms": arms("M" * 90, "a long name " * 12 + "x"), "seeds": 3}, metrics, None)
    build(sweep)
    browser.get((sweep.path / "report.html").as_uri())
    hidden = "return [...document.querySelectorAll('.scroll, pre')].map(e => e.scrollWidth - e.clientWidth)"
    assert set(browser.execute_script(hidden)) == {0} and texts(browser, ".cards") == []
    heads = "return [...document.querySelectorAll('#table-metrics th')].map(cell => cell.textContent)"
    shown = [name for name in browser.execute_script(heads) if name != "Arm"]
    assert shown == ["n", *(name.replace("_", " ") for name in names)]


def test_videos_are_in_the_page_while_there_is_room(tmp_path, browser, monkeypatch):
    monkeypatch.setattr(contents, "MOST_BYTES", 5)
    sweep = stored(tmp_path, SMALL, curves=None)
    for name in "ab":
        sweep.folder.write(f"videos/{name}.mp4", b"abc")
    listed = [{"file": f"videos/{name}.mp4", "caption": NAMES[0]} for name in ("deleted", "a", "b")]
    sweep.write("videos.json", {"videos": listed})
    build(sweep)
    browser.get((sweep.path / "report.html").as_uri())
    [video] = browser.find_elements("css selector", "video")
    assert video.get_attribute("src") == "data:video/mp4;base64,YWJj"
    text = browser.execute_script("return document.body.innerText")
    assert text.count(NAMES[0]) == 2 and "videos/b.mp4 is left out" in text
    assert not any("Content Security Policy" in error for error in console_errors(browser))


def test_labelled_points_are_named_without_overlap(tmp_path):
    points = Series("", [1, 1, 2], Estimate([1, 1, 2], math.nan, math.nan, 1), "dots", labels=["a", "b", "c"])
    [axes] = figure(stored(tmp_path, SMALL), Chart("c", "", "", [Lines("", "x", "y", [points])])).axes
    a, b, _ = (text.get_window_extent() for text in axes.texts)
    assert [text.get_text() for text in axes.texts] == ["a", "b", "c"] and not a.overlaps(b)


def test_names_stay_text_in_markdown(odd):
    tokens = (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .parse((odd.path / "tables/conditions.md").read_text())
    )
    _title, *cells = [token.children for token in tokens if token.type == "inline"]
    assert {part.type for cell in cells for part in cell} == {"text"}
    assert set(NAMES) <= {"".join(part.content for part in cell) for cell in cells}


def test_names_stay_text_in_latex():
    table = Table(
        "t", "two\nlines", "", ["a"], [[name] for name in (NAMES[2], "[1] -- λ日é", "-1.5 ±2")], "l"
    )
    assert tables.latex(table).splitlines() == [
        "% two lines",
        *(r"\begin{tabular}{l}", r"\toprule", r"a \\", r"\midrule"),
        r"\_a \$\textbackslash{}frac\{\$ b\textasciicircum{}c \& 5\% \#1 \textasciitilde{} \\",
        r"{[}1] -{}- $\lambda$(U+65E5)é \\",
        r"$-$1.5 $\pm$2 \\",
        *(r"\bottomrule", r"\end{tabular}"),
    ]


def test_pdflatex_fits_every_table_on_a_page_and_sets_every_character(odd, plain, tmp_path):
    engine = require(shutil.which("pdflatex"), "pdflatex (apt-get install texlive-latex-recommended)")
    characters = Table("t", "", "", ["a"], [[chr(code)] for code in range(33, 0x400)], "l")
    header = ["Task", "Arm", *(f"mean_episode_measure {i}" for i in range(9)), "Cause"]
    row = ["W" * 70, "a long name " * 9, *["-1234.5 [-1300.1, -1100.9]"] * 9, "λ日本 and so on, " * 20]
    sources = [path.read_text() for sweep in (odd, plain) for path in (sweep.path / "tables").glob("*.tex")]
    sources += map(tables.latex, (characters, Table("t", "", "", header, [row], "ll" + "r" * 9 + "l")))
    assert sources[-1].count("1300.1") == 9
    preamble = r"\documentclass{article}\usepackage{booktabs}\parindent0pt\begin{document}"
    (tmp_path / "paper.tex").write_text("\n\n".join([preamble, *sources, r"\end{document}"]))
    command = [engine, "-no-shell-escape", "-halt-on-error", "-draftmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert done.returncode == 0, done.stdout[-1000:]
    assert [line for line in done.stdout.splitlines() if line.startswith(rb"Overfull \hbox")] == []


def test_no_cell_of_a_figures_or_a_tables_data_is_a_formula(odd):
    table = Table("t", "", "", ["@a", "b"], [["-1+1", "-1.5"], ["-", "-2e-05"]], "lr")
    assert tables.table_csv(table) == "'@a,b\n'-1+1,-1.5\n,-2e-05\n"
    files = list(odd.path.glob("[ft]*s/*.csv"))
    cells = {cell for path in files for row in csv.reader(io.StringIO(path.read_text())) for cell in row}
    assert "'" + NAMES[4] in cells and not any(cell.startswith(("=", "@", "+")) for cell in cells)


def test_names_stay_text_in_figures(odd):
    assert set(NAMES) <= set(check_labels(odd))


@pytest.mark.parametrize("scale", [1e-9, -123456.789, 1e300])
def test_labels_fit_whatever_the_size_of_the_numbers(tmp_path, scale):
    def metrics(arm, run):
        return {"clean": {"return": scale * (1 + noisy(arm, run)["clean"]["return"] / 1e6)}}

    spec = {"grid": {"agent.lr": [1e-5, 1e-4, 1e-3]}, "seeds": 2}
    assert check_labels(stored(tmp_path, spec, metrics, None))


def test_labels_fit_with_sixty_arms_and_long_names(tmp_path):
    grid = {"agent.lr": [i * 1.234e-5 for i in range(1, 11)], "agent.gamma": [0.9, 0.99, 0.999]}
    spec = {
        "arms": {"a long name " * 9 + "indeed": {}, "short": {"agent.epochs": 1}},
        "grid": grid,
        "seeds": 2,
    }
    assert len(check_labels(stored(tmp_path, spec))) > 120


def test_building_leaves_matplotlib_as_the_user_set_it(tmp_path):
    sweep = stored(tmp_path, SMALL, curves=None)
    build(sweep)
    usual = (sweep.path / "figures/seeds.png").read_bytes()
    shutil.rmtree(sweep.path / "figures")
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30, "savefig.bbox": "tight"}):
        before = dict.copy(matplotlib.rcParams)
        build(sweep)
        assert dict.copy(matplotlib.rcParams) == before
    assert (sweep.path / "figures/seeds.png").read_bytes() == usual


def test_a_rebuild_redraws_what_changed_removes_what_is_stale_and_keeps_the_users_files(tmp_path):
    build(stored(tmp_path, SMALL, curves=None))
    figures, tables = tmp_path / "made-up/figures", tmp_path / "made-up/tables"
    first = (figures / "seeds.png").read_bytes()
    (tables / "arms.md").write_text("annotated")
    build(stored(tmp_path, SMALL | {"seeds": 3}, curves=None))
    assert (figures / "seeds.png").read_bytes() != first
    assert [path.read_text() for path in tables.glob("*.kept-*")] == ["annotated"]

    (figures / "mine.png").write_text("mine")
    (tables / "pairs.tex").write_text("edited")
    build(stored(tmp_path, {"arms": arms("slow"), "seeds": [9]}, lambda arm, run: PENDING))
    assert [path.name for path in figures.iterdir()] == ["mine.png"]
    assert [path.read_text() for path in tables.glob("pairs*")] == ["edited"]
    assert not (tables / "pairs.tex").exists()


def test_a_report_is_built_on_s3(s3_workspace):
    sweep = stored(s3_workspace, SMALL, curves=None)
    build(sweep)
    assert (sweep.folder / "figures").names() == ["seeds-narrow.png", "seeds.csv", "seeds.pdf", "seeds.png"]
    build(stored(s3_workspace, {"seeds": [9]}, lambda arm, run: PENDING))
    assert (sweep.folder / "figures").names() == [] and b"No run has" in sweep.folder.read("report.html")


HALF_IMPORTED = """
import sys, threading
from trustlab.plugin.figures import Chart, Dots
from trustlab.report.drawing.figure import pictures

paused, looked = threading.Event(), threading.Event()

def missing(name):
    looked.set()
    raise AttributeError(name)

def pause(event, arguments):
    if event == "import" and arguments[0].startswith("IPython.") and not paused.is_set():
        sys.modules["IPython"].__getattr__ = missing
        paused.set()
        looked.wait()

sys.addaudithook(pause)
threading.Thread(target=__import__, args=["IPython"], daemon=True).start()
paused.wait()
print(len(pictures(Chart("c", "", "", [Dots("", "", [])]), {})), looked.is_set())
"""


def test_drawing_survives_a_module_that_another_thread_has_half_imported():
    """The import of IPython stands still until matplotlib has asked it for something that it lacks."""
    done = subprocess.run([sys.executable, "-c", HALF_IMPORTED], capture_output=True, text=True, timeout=300)
    assert done.stdout == "3 True\n", done.stderr


def test_printing_and_an_unchanged_rebuild_import_nothing_slow(odd):
    script = f"""
import sys
from rich.console import Console
from trustlab.report import build, terminal
from trustlab.store.sweep import Sweep
sweep = Sweep.open({str(odd.workspace)!r}, {odd.name!r})
terminal.show(sweep, Console(stderr=True))
build.build(sweep)
print(sorted({{"matplotlib", "pandas", "scipy.stats", "torch", "ray"}} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


def printed(sweep):
    console = Console(file=io.StringIO(), width=80)
    terminal.show(sweep, console)
    return console.file.getvalue()


def test_names_stay_text_on_the_terminal(odd):
    assert all(name in printed(odd) for name in NAMES) and printed(odd).count("1 failed") == len(NAMES)


def test_table2_fits_eighty_columns_with_intervals_the_paper_and_lost_seeds(tmp_path):
    def metrics(arm, run):
        return FAILED if (arm.name, run.seed) == ("heuristic", 3) else advisor(arm, run)

    text = printed(stored(tmp_path, "table2", metrics, None, ["seeds=4"]))
    assert [" ".join(line.split()) for line in text.splitlines()[3:6]] == [
        "heuristic 3 0.800 0.600 0.510 0.060 0.960 0.600",
        "- - ±0.033 ±0.033 ±0.033 -",
        "paper 3 0.792 0.655 0.549 0.501 0.598 0.057",
    ]
    assert "heuristic: 1 failed" in " ".join(text.split()) and "always-advisor" in text
