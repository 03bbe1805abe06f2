import shlex

import h5py
import numpy as np
import pytest
from playwright.sync_api import expect
from support.episodes import LENGTHS, make_episode, save_dreamer_episodes, save_episodes
from support.frames import frame_number, numbered_frames
from support.pages import camera, listed, open_episode, pixels, readouts

import episodio
from episodio.cli.main import build_parser
from episodio.options.selection import Selection


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return save_episodes(tmp_path_factory.mktemp("episodes"))


@pytest.fixture(scope="module")
def report(source, tmp_path_factory):
    return report_on(source, tmp_path_factory.mktemp("report"))


def report_on(source, folder, **options):
    return episodio.report(source, folder / "page.html", progress=False, **options)


def sort_by(page, title):
    page.locator("#episode-table th").get_by_text(title, exact=True).click()


def test_a_thinned_episode_stays_in_step_and_says_so(visit, tmp_path):
    steps = np.arange(1500)
    source = save_episodes(tmp_path / "long", [{"image": numbered_frames(steps), "action": steps[:, None] + 1000.0}])
    page = visit(report_on(source, tmp_path, max_size="190kB"))
    expect(page.locator("#clip-notes")).to_contain_text("of the 1,500 steps")
    last, shown = int(page.get_attribute("#scrubber", "max")), []
    assert 10 < last < 1000
    for stop in (1, last // 2, last):
        before = page.text_content("#step")
        page.fill("#scrubber", str(stop))
        expect(page.locator("#step")).not_to_have_text(before)
        shown.append(step := int(page.text_content("#step").split()[1]))
        assert frame_number(camera(page, "image")) == step
        assert readouts(page, "action") == [str(1000 + step)]
    assert shown[-1] == 1499


def test_playing_runs_to_the_end_and_a_plot_seeks(visit, report):
    page = visit(report)
    page.get_by_label("Play episode 2").click()
    expect(page.locator("#step")).to_have_text("step 8 / 8")
    expect(page.locator("#play")).to_have_text("Play")
    assert frame_number(camera(page, "observation/image")) == 2 * 64 + 8
    page.locator(".signal .u-over").first.click()
    expect(page.locator("#step")).to_have_text("step 4 / 8")


def test_filler_actions_are_not_shown_as_real(visit, tmp_path):
    page = visit(report_on(save_dreamer_episodes(tmp_path / "dreamer"), tmp_path))
    assert readouts(page, "action") == ["\N{EN DASH}"] * 3
    assert page.locator(".range").first.locator("span").all_text_contents()[:2] == ["0", "300000.5"]


def test_the_overview(visit, report):
    page = visit(report)
    assert page.locator("#totals dd").all_text_contents()[:3] == ["6", str(sum(LENGTHS)), "6"]
    expect(page.locator("#lengths")).to_contain_text("min 1 · median 4 · max 12")
    expect(page.locator("#returns canvas")).to_be_visible()
    assert page.locator("#shares .share").all_text_contents() == ["train4", "val2", "terminated3", "truncated3"]
    assert page.locator(".range").nth(1).locator("span").all_text_contents() == ["1", "300001.5", "305011.5"]
    expect(page.locator("#fields tr", has_text="observation/depth")).to_contain_text("uint16(48, 64, 1)observation")


def test_a_page_without_the_check_does_not_claim_to_have_passed(visit, source, tmp_path):
    page = visit(report_on(source, tmp_path, check=False))
    expect(page.locator("#verdict")).to_have_text("Not checked")
    expect(page.locator("#finding-list li")).to_have_text(["not runThe episodes have not been checked."])


def test_histogram_bins_hold_every_value(visit, report):
    page = visit(report)
    for values in ([5], [0.25, 0.25], [1, 2, 2, 9], [-0.31, 0.07, 1e3], [1e-9, 3e-9], list(range(1000))):
        bins = page.evaluate("values => binned(values, Math.min(...values), Math.max(...values))", values)
        edges = [*bins["starts"], bins["starts"][-1] + bins["width"]]
        assert sum(bins["counts"]) == len(values) and len(bins["counts"]) <= 42
        assert edges[0] <= min(values) + 1e-12 and max(values) <= edges[-1]


def test_sorting(visit, report):
    page, by_length = visit(report), np.argsort(LENGTHS).tolist()
    sort_by(page, "Length")
    assert listed(page) == by_length
    sort_by(page, "Length")
    assert listed(page) == by_length[::-1]
    sort_by(page, "Ending")
    assert listed(page) == [0, 3, 5, 1, 2, 4]


def test_filtering(visit, report):
    page = visit(report)
    for text, expected in (
        ("length>=5", [0, 2, 4]),
        ("CAFÉ length < 4 terminated", [3, 5]),
        ("return>2e6 episode!=2", [0, 4]),
        ("(.*", []),
    ):
        page.fill("#filter", text)
        assert listed(page) == expected
    page.fill("#filter", "")
    page.select_option("#filter-split", "val")
    assert listed(page) == [4, 5]


def test_ticks_give_an_argument_that_selects_those_episodes(visit, report, source, cli, tmp_path):
    page = visit(report, permissions=["clipboard-read", "clipboard-write"])
    expect(page.locator("#selection")).to_be_hidden()
    sort_by(page, "Length")
    for episode in (5, 2, 3):
        page.get_by_label(f"Tick episode {episode}").check()
    open_episode(page, 0)
    page.check("#clip-tick")
    page.click("#copy")
    expect(page.locator("#copy")).to_have_text("Copied")
    argument = page.evaluate("navigator.clipboard.readText()")
    assert argument == "--episodes 0,2:4,5"
    cli("convert", source, "-o", tmp_path / "chosen", *shlex.split(argument))
    assert [row["length"] for row in episodio.index(tmp_path / "chosen")] == [LENGTHS[at] for at in (0, 2, 3, 5)]
    page.click("#invert")
    expect(page.locator("#argument")).to_have_value("--episodes 1,4")
    page.click("#clear")
    expect(page.locator("#selection")).to_be_hidden()


def test_very_many_ticks_fit_a_command_line(visit, report):
    script = "() => { const ticks = new Ticks(); ticks.set([...Array(5e4).keys()].map(n => 2 * n), true); "
    words = visit(report).evaluate(script + "return ticks.asArguments(); }").split()
    assert max(map(len, words)) < 128 * 1024
    chosen = vars(build_parser().parse_args(["convert", "a", "-o", "b", *words]))
    assert Selection.among(chosen).positions(100_000) == list(range(0, 100_000, 2))


def test_the_policy_stops_a_script_that_is_not_ours(visit, report, tmp_path):
    altered = tmp_path / "altered.html"
    altered.write_bytes(report.read_bytes().replace(b"</body>", b"<script>window.ran = 1</script></body>"))
    with pytest.raises(AssertionError, match="Content Security Policy"):
        visit(altered)
    visit.faults.clear()


def test_damaged_episodes_are_shown(visit, tmp_path):
    source = save_episodes(tmp_path / "damaged")
    broken = source / "train" / "episode_2.npz"
    broken.write_bytes(broken.read_bytes()[:900])
    np.savez(source / "train" / "episode_3.npz", **{**make_episode(3, 3), "reward": np.full(3, np.nan, "f4")})
    page = visit(report_on(source, tmp_path))
    page.select_option("#filter-kind", "playable")
    assert listed(page) == [0, 1, 3, 4, 5]
    page.select_option("#filter-kind", "")
    sort_by(page, "Return")
    assert listed(page)[-2:] == [2, 3]
    page.locator("#finding-list li", has_text="episode_2.npz").get_by_role("button").click()
    expect(page.locator("#clip-problems")).to_contain_text("episode_2.npz")
    expect(page.locator("#episode-table tbody tr").nth(4).locator(".badge")).to_have_text("error")


@pytest.mark.parametrize(
    ("keys", "hidden", "visible"),
    [
        (["action/arm", "reward"], ["#cameras"], ["#signals", "#returns", "#ranges"]),
        (["observation/image"], ["#signals", "#returns", "#ranges"], ["#cameras"]),
        (["language_instruction", "terminated"], ["#player"], ["#lengths"]),
    ],
)
def test_what_a_dataset_lacks_is_left_out(visit, tmp_path, keys, hidden, visible):
    source = save_episodes(tmp_path / "few", [{key: make_episode(0, 4)[key] for key in keys}])
    page = visit(report_on(source, tmp_path, source_format="npz"))
    assert [page.is_visible(part) for part in hidden + visible] == [False] * len(hidden) + [True] * len(visible)


def test_light_dark_and_narrow(visit, report):
    def background():
        return page.evaluate("getComputedStyle(document.body).backgroundColor")

    page = visit(report, color_scheme="dark", viewport={"width": 360, "height": 700})
    assert background() == "rgb(15, 18, 24)"
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    dark_chart = pixels(page.locator("#lengths canvas"))
    page.click("#theme")
    assert background() == "rgb(244, 245, 247)"
    assert not np.array_equal(dark_chart, pixels(page.locator("#lengths canvas")))


def test_a_long_table_is_paged_and_ticks_reach_every_page(visit, tmp_path):
    count = 2000
    with h5py.File(tmp_path / "many.hdf5", "w") as file:
        file["observations"] = file["actions"] = np.arange(2.0 * count)[:, None]
        file["rewards"] = np.arange(2 * count) // 2 / 2
        file["terminals"] = np.arange(2 * count) % 2 == 1
    page = visit(report_on(tmp_path / "many.hdf5", tmp_path))
    page.click("#next")
    assert listed(page) == list(range(25, 50))
    sort_by(page, "Return")
    sort_by(page, "Return")
    assert listed(page)[:2] == [1999, 1998]
    page.fill("#filter", "return>=500")
    page.check("#tick-all")
    expect(page.locator("#argument")).to_have_value("--episodes 500:2000")
