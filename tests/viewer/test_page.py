"""What the page does alike for `report` and for `view`."""

import re

import h5py
import numpy as np
import pytest
from playwright.sync_api import expect
from support.episodes import make_episode, save_episodes
from support.frames import frame_number, numbered_frames
from support.pages import camera, expect_episode, expect_step, listed, open_episode, press, readouts, settle

import episodio
from episodio.model.errors import UsageError

PARTS = {"left_arm": 7, "left_hand": 6, "right_arm": 7, "right_hand": 6, "left_leg": 6, "right_leg": 6, "waist": 2}
JOINTS = [f"{part}_joint_with_a_long_name_{at}" for part, count in PARTS.items() for at in range(count)]


@pytest.fixture(params=["report", "view"])
def show(request, visit, serve, tmp_path):
    def open_page(source, max_size="15MB", **settings):
        if request.param == "view":
            return visit(serve(source).addresses.page, **settings)
        return visit(episodio.report(source, tmp_path / "page.html", max_size=max_size, progress=False), **settings)

    open_page.command = request.param
    return open_page


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return save_episodes(tmp_path_factory.mktemp("episodes"))


@pytest.fixture(scope="module")
def humanoid(tmp_path_factory):
    """40 joints, each a level line at its own number, and four cameras."""
    folder, steps = tmp_path_factory.mktemp("humanoid"), np.arange(6)
    state = np.tile(np.arange(40, dtype="f4"), (6, 1))
    cameras = {f"observation/camera{at}": numbered_frames(steps + 16 * at, 96, 128) for at in range(4)}
    episodes = [
        {**cameras, "observation/state": state, "action": state + 0.25, "reward": steps + n} for n in (0.0, 1.0)
    ]
    names = {"action": JOINTS, "observation/state": JOINTS}
    raw = save_episodes(folder / "raw", episodes)
    episodio.convert(raw, folder / "named", to="lerobot", fps=10, images="frames", names=names, progress=False)
    return folder / "named"


def test_a_name_of_wide_letters_stays_on_one_line(show, tmp_path):
    raw = save_episodes(tmp_path / "raw", [{"observation/state": np.eye(3), "action": np.ones((3, 1))}])
    episodio.convert(raw, tmp_path / "named", to="lerobot", fps=10, names={"action": ["cmd"]}, progress=False)
    name = show(tmp_path / "named").locator(".legend").get_by_text("cmd")
    assert name.bounding_box()["height"] < 24


def test_each_step_has_its_own_frames_and_numbers(show, source):
    page = show(source)
    open_episode(page, 4)
    for step in (0, 7, 11, 3):
        page.fill("#scrubber", str(step))
        expect_step(page, step)
        assert frame_number(camera(page, "observation/image")) == 4 * 64 + step
        assert frame_number(camera(page, "observation/wrist")) == 2048 + 4 * 64 + step
        assert readouts(page, "action/arm") == [str(304_000.5 + 10 * step + dimension) for dimension in range(3)]
        assert readouts(page, "reward") == [str(504_000.5 + 10 * step)]
        assert readouts(page, "observation/joints/position")[0] == str(104_000.5 + 10 * step)
    near, far = camera(page, "observation/depth")[[6, -6], 32].astype(int)
    assert near[2] > near[0] + 50 and far[0] > far[2] + 50
    page.locator(".signal .u-over").first.click(position={"x": 1, "y": 20})
    expect_step(page, 0)
    press(page, "ArrowRight ArrowRight ArrowRight ArrowLeft")
    expect_step(page, 2)
    press(page, "Space")
    expect_step(page, 11)
    assert frame_number(camera(page, "observation/image")) == 4 * 64 + 11


def test_flagged_episodes_play_and_a_finding_leads_to_its_step(show, tmp_path):
    steps = np.arange(100 * 12)
    actions = np.sin(steps / 3)[:, None].repeat(2, 1) + steps[:, None] // 12 / 100
    actions[37 * 12 + 5, 1] = actions[61 * 12 + 9, 0] = np.nan
    with h5py.File(source := tmp_path / "my runs.hdf5", "w") as file:
        file.update(observations=np.cos(steps / 3)[:, None] * [1, 2, 3], actions=actions, terminals=steps % 12 == 11)
        file["rewards"] = np.full(len(steps), 1000.25)
    page = show(source)
    page.get_by_role("button", name="Episode 61, step 9").click()
    expect_episode(page, 61)
    expect_step(page, 9)
    assert (readouts(page, "actions")[0], readouts(page, "rewards")) == ("NaN", ["1000.25"])
    marks = page.locator(".signal").first.locator(".mark")
    assert [mark.get_attribute("class") for mark in marks.all()] == ["mark error", "mark gap"]
    assert marks.last.evaluate("mark => parseFloat(mark.style.left)") == pytest.approx(100 * 9 / 11, abs=0.01)
    assert page.locator(".signal .mark").count() == 2
    press(page, "f")
    expect_episode(page, 37)
    expect_step(page, 5)
    open_episode(page, 50)
    assert page.is_visible("#play") == (show.command == "view")
    if show.command == "report":
        assert page.inner_text("#absent-command") == f"episodio view '{source}' --episodes 50"


def test_tasks_are_listed_with_counts_and_filter_exactly(show, tmp_path):
    tasks = ["open drawer 1", "open drawer 10", "open drawer 2", "open drawer 1", "pick and place", "open drawer 11"]
    episodes = [{"action": np.full((2, 1), float(n)), "task": np.full(2, task)} for n, task in enumerate(tasks)]
    page = show(save_episodes(tmp_path / "tasks", episodes))
    assert page.locator("#task-list .share").all_text_contents()[:2] == ["open drawer 12", "open drawer 21"]
    page.locator("#task-list").get_by_text("open drawer 1", exact=True).click()
    assert listed(page) == [0, 3]
    assert page.locator("#filter-task option:checked").text_content() == "open drawer 1 (2)"
    page.select_option("#filter-task", "")
    for text, expected in {"open drawer 1": [0, 3], '"drawer 1"': [0, 1, 3, 5], "pick and": [4]}.items():
        page.fill("#filter", text)
        assert listed(page) == expected


CONDITIONS = [
    *["length > 4", "length>=5 and split == 'train'", 'ending = "terminated" OR episode == 1', "3 <= length < 9"],
    *["not length > 4 and not episode", "not (length > 4 or episode == 1)", "length > 2 && length < 9 || episode=1"],
    *["'café' in task", "'block 2' not in task", "episode in [1, 4]", "episode not in (1, 4,)", "episode in {2}"],
    *["split in ('val',)", "split in ('val')", "episode in []", "episode in (1)", "split in [1]", "length in task"],
    *["return / length > 5.03e5", "Return/2 > 1_000_000", "length/2 > 2", "-length % 4 == 3", "length % -2 == -1"],
    *["length / 0 > 0", "length % 0 != 0", "1 + 2 * 3 == length + 2", "(1 + 2) * 3 == length", "- -length == +.3e1"],
    *["success", "not success", "success == true", "success != FALSE", "success and score > 1", "success + 1 > 1"],
    *["score", "score != 2", "score == score", "`the operator` == 'b'", "`the operator` < 'b'", "TRUE", "1"],
    *["flagged", "not flagged", "'not-finite' in hints", "motion > 0.5", "idle_start == 0", "dark < 0.5", "task"],
    *["'episode_2' in source", "'/val/' in source", "name == 'episode_3'", "task == ''", "length", "length == 'a'"],
    *["ending == 'done'", "ending in ['truncated', 'x']", "'term' in ending", "lenght > 3", "split == train"],
    *[
        "length >",
        "length > 3 and",
        "(length > 3",
        "length > 3)",
        "task == 'open",
        "length ** 2 > 3",
        "length // 2 > 1",
    ],
    *["length > 3 # c", "length 3", "len(task) > 3", "task[0] == 'p'", "length > 3; 1", "length is 3", "[1] == [1]"],
    *["length > not 3", "not not success", "(length > 3) == success", "success == (length > 3)", "length <> 3"],
]


def test_the_filter_agrees_with_where(show, tmp_path):
    def episode(number):
        arrays = {key: column for key, column in make_episode(number, 2 + number * 5 % 9).items() if column.ndim < 3}
        arrays["action/arm"][1] *= np.nan if number == 3 else 1
        values = {
            "success": number % 2 == 0,
            "score": np.array([0, 1.5, np.nan, 2, 2, -1])[number],
            "the operator": "abc"[number % 3],
        }
        return {**arrays, **{key: np.array(value) for key, value in values.items()}}

    source = save_episodes(tmp_path / "values", map(episode, range(6)), ["train"] * 4 + ["val"] * 2)

    def by_python(text):
        try:
            return [row["episode"] for row in episodio.index(source, where=text, progress=False)]
        except UsageError as refusal:
            return [] if str(refusal).startswith("No episode meets") else "refused"

    page, expected = show(source), {text: by_python(text) for text in CONDITIONS}
    assert (expected["flagged"], expected["success and score > 1"], expected["length >"]) == ([3], [4], "refused")
    script = """texts => texts.map(text => {
        const filter = Object.assign(document.getElementById("filter"), { value: text });
        filter.dispatchEvent(new Event("input"));
        if (document.getElementById("filter-said").textContent) return "refused";
        return [...document.querySelectorAll("#episode-table tbody td:nth-child(2)")].map(cell => +cell.textContent);
    })"""
    assert dict(zip(CONDITIONS, page.evaluate(script, CONDITIONS), strict=True)) == expected
    for text, said in {"split == val": "Text needs quotes: 'val'", "not flaged": "no column flaged"}.items():
        page.fill("#filter", text)
        expect(page.locator("#filter-said")).to_contain_text(said)


def test_forty_joints_are_grouped_named_and_the_choice_is_kept(show, humanoid):
    page = show(humanoid, viewport={"width": 1366, "height": 768})
    titles = [f"{part} · action over observation.state" for part in ("left arm", "left hand", "left leg")]
    assert page.locator(".signal h3").all_text_contents()[:3] == titles
    assert sorted(page.locator(".legend span").all_text_contents()) == sorted(["", *JOINTS])
    assert page.locator(".legend span").evaluate_all("all => all.every(name => name.scrollWidth <= name.clientWidth)")
    page.select_option("#group", titles[1])
    plot = page.locator(".signal .u-over")
    height = plot.bounding_box()["height"]
    assert height > 250
    assert len(set(page.locator(".legend i").evaluate_all("all => all.map(swatch => swatch.style.background)"))) == 6
    plot.hover(position={"x": 2, "y": 1})
    expect(page.locator(".pointed")).to_have_text(f"action {JOINTS[12]}: 12.25 at step 0")
    plot.hover(position={"x": 2, "y": height - 1})
    expect(page.locator(".pointed")).to_have_text(f"observation.state {JOINTS[7]}: 7 at step 0")
    page.locator(".legend").get_by_text(JOINTS[9]).click()
    open_episode(page, 1 - int(page.input_value("#episode")))
    for _ in range(2):
        assert page.locator(".signal h3").all_text_contents() == [titles[1]]
        assert page.locator(".legend [aria-pressed=true] :is(span, output)").all_text_contents() == [
            JOINTS[9],
            "9.25",
            "9",
        ]
        page.reload()
        settle(page)
    page.uncheck("#overlay")
    assert page.locator(".signal h3").all_text_contents()[:2] == ["left arm · action", "left arm · observation.state"]


def test_cameras_play_and_a_plot_are_in_view_together(show, humanoid):
    page = show(humanoid)
    script = """all => all.map(part => {
        const { left, right, top, bottom, height } = part.getBoundingClientRect();
        const corners = [[left + 8, top + 8], [right - 8, bottom - 8]];
        return corners.every(([x, y]) => part.contains(document.elementFromPoint(x, y))) ? height : 0;
    })"""
    for width, height in ((1366, 768), (1366, 640), (390, 664), (360, 640), (844, 390)):
        page.set_viewport_size({"width": width, "height": height})
        page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        *cameras, plot, play = page.locator("#cameras canvas, .signal:first-child .chart, #play").evaluate_all(script)
        assert len(cameras) == 4 and min(cameras) >= 40 and plot >= 110 and play, (width, height)
        assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_spike_survives_thinning_and_so_does_the_step_of_a_finding(show, tmp_path):
    steps = np.arange(30_000)
    actions = np.sin(steps[:, None] / [900, 500]).astype("f4")
    actions[12_347, 1] = 40
    episode = {"action": actions, "reward": steps.astype("f4"), "state": np.where(steps == 20_011, np.nan, 0)}
    page = show(save_episodes(tmp_path / "long", [episode]), max_size="200kB")
    expect(page.locator("#clip-notes")).to_contain_text("of the 30,000 steps")
    assert page.evaluate("Math.max(...charts.get(document.querySelector('.signal .chart')).data[2])") == 40
    page.get_by_role("button", name="Episode 0, step 20011").first.click()
    expect_step(page, 20_011)
    assert (readouts(page, "state"), readouts(page, "reward")) == (["NaN"], ["20011"])


def test_ticks_outlive_a_reload_and_the_ticked_list_follows_them(show, source):
    page = show(source)
    for episode in (1, 3, 4):
        page.get_by_label(f"Tick episode {episode}").check()
    open_episode(page, 2)
    page.reload()
    settle(page)
    expect_episode(page, 2)
    page.select_option("#filter-kind", "ticked")
    assert listed(page) == [1, 3, 4]
    page.get_by_label("Tick episode 3").click()
    assert listed(page) == [1, 4]
    expect(page.locator("#argument")).to_have_value("--episodes 1,4")


def test_dataset_text_stays_text(show, tmp_path):
    text = "</script><script>window.ran=1</script><img src=x onerror='window.ran=1'><!-- $script &amp; \u2028"
    key, name = "<b id=injected>$data", "&lt;i&gt; ' $policy"
    episode = {**make_episode(0, 3), "language_instruction": np.full(3, text), f"action/{key}": np.zeros((3, 2))}
    episode[f"observation/image {key}"] = episode["observation/image"]
    undecodable = {**episode, "language_instruction": np.full(3, b"caf\xe9")}
    page = show(save_episodes(tmp_path / name, [episode, undecodable]))
    open_episode(page, 0)
    assert page.text_content("#clip-task") == text
    assert text in page.locator("#episode-table td").all_text_contents()
    assert page.text_content("h1") == name
    for part in ("#fields", "#ranges", "#signals", "#cameras", "#findings"):
        assert key in page.text_content(part)
    expect(page.locator("#nearby")).to_contain_text(re.compile("<img src=x"))
    assert page.evaluate("window.ran") is None
    assert page.locator("img, #injected").count() == 0
