"""Choices made in the viewer's page, and the dataset that its command then writes."""

import shlex
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect
from support.episodes import make_episode, save_dreamer_episodes, save_episodes, task
from support.frames import frame_number, frame_numbers, numbered_frames
from support.pages import camera, expect_episode, expect_step, listed, open_episode, press, readouts, settle, viewer_of

import episodio


@pytest.fixture
def source(tmp_path):
    return save_episodes(tmp_path / "my demos", [make_episode(number, 12) for number in range(4)]).relative_to(tmp_path)


def saved(page):
    expect(page.locator("#saved")).not_to_have_text("Saving…")
    assert page.is_hidden("#failure"), page.text_content("#failure")


def applied(page, cli):
    """The dataset that the page's command writes."""
    saved(page)
    program, *arguments = shlex.split(page.text_content("#command"))
    assert program == "episodio"
    cli(*arguments)
    return episodio.open(arguments[arguments.index("-o") + 1])


def lines(path):
    return Path(path).read_text(encoding="utf-8-sig").splitlines()


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_the_command_applies_exactly_the_choices(visit, serve, source, cli):
    page, before = visit(serve(source).addresses.page), contents(source)
    # No key waits for the episode before it to load, or for its choice to be saved.
    press(page, "k s n d n ArrowRight ArrowRight ArrowRight [ Shift+ArrowRight ArrowLeft ArrowLeft ] s s t")
    page.keyboard.type('=SUM(A1), "dks" n')
    press(page, "Enter n d u t")
    page.keyboard.type("never mind")
    press(page, "Escape")
    result = applied(page, cli)
    assert [frame_numbers(episode["observation/image"]) for episode in result] == [
        list(range(12)),
        list(range(2 * 64 + 3, 2 * 64 + 10)),
        list(range(3 * 64, 3 * 64 + 12)),
    ]
    assert [row["task"] for row in episodio.index(result)] == [task(0), '=SUM(A1), "dks" n', task(3)]
    assert [row["episode"] for row in episodio.index(result, where="success")] == [0]
    assert contents(source) == before
    assert sorted(path.name for path in Path().iterdir()) == ["my demos", "my demos.labels.csv", "my-demos-curated"]
    for text, expected in {"success": [0], "'dks' in task": [2]}.items():
        page.fill("#filter", text)
        assert listed(page) == expected


@pytest.mark.parametrize(
    ("flags", "has_final_row"),
    [
        (["--stride=2"], False),
        (["--fps=10", "--resample=5"], True),
        (["--flip=vertical", "--drop", "position"], True),
    ],
    ids=str,
)
def test_the_first_and_last_frames_are_those_that_were_shown(visit, serve, cli, tmp_path, flags, has_final_row):
    steps = np.arange(13)
    episode = {"image": numbered_frames(4 * 64 + steps), "position": steps[:, None] / 2, "action": steps[:, None] / 4}
    source = save_dreamer_episodes(tmp_path / "in") if has_final_row else save_episodes(tmp_path / "in", [episode] * 5)
    page, shown = visit(serve(source, "--episodes=4", "--no-check", *flags).addresses.page), []
    upright = slice(None, None, -1 if "--flip=vertical" in flags else 1)
    for step in range(1, 5):
        press(page, "ArrowRight")
        expect_step(page, step)
        shown.append(frame_number(camera(page, "image")[upright]))
        press(page, {1: "[", 4: "]"}.get(step, ""))
    result = applied(page, cli)
    assert shown == [4 * 64 + step * (1 if "--flip=vertical" in flags else 2) for step in range(1, 5)]
    assert frame_numbers(result[4]["image"][:, upright]) == shown
    assert page.locator("#start span, #stop span").all_text_contents() == ["From 1", "To 4"]


def test_choices_survive_a_reload_a_second_tab_and_a_restart(visit, source):
    with viewer_of(source, "--labels=choices.csv") as viewer:
        one, two = visit(viewer.addresses.page), visit(viewer.addresses.page)
        press(one, "d")
        press(two, "s n k")
        for page in (one, two):
            expect(page.locator("#nearby .badge.good")).to_have_text(["✓", "keep"])
            expect(page.locator("#choice-counts")).to_contain_text("1 kept, 1 dropped")
        two.reload()
        settle(two)
        expect(two.locator("#keep")).to_have_attribute("aria-pressed", "true")
        press(two, "Control+z")
        saved(two)
        assert lines("choices.csv") == ["episode,keep,success", "0,no,yes"]
        two.close()
    press(one, "k")
    expect(one.locator("#failure")).to_contain_text("The viewer has stopped")
    expect(one.locator("#drop")).to_have_attribute("aria-pressed", "true")
    one.close()
    visit.faults.clear()
    with viewer_of(source, "--labels=choices.csv") as viewer:
        page = visit(viewer.addresses.page)
        page.select_option("#filter-kind", "undecided")
        assert listed(page) == [1, 2, 3]
        page.check("#tick-all")
        page.click("#drop-ticked")
        expect(page.locator("#shown")).to_have_text("No episode matches.")
        press(page, "u")
        expect(page.locator("#shown")).to_contain_text("of 3 that match")
        page.close()


def test_a_choice_that_cannot_hold_is_refused_with_its_reason(visit, serve, source):
    page = visit(serve(source, "--labels=choices.csv").addresses.page)
    press(page, "ArrowRight ] Shift+ArrowRight [")
    expect(page.locator("#failure")).to_contain_text("Not saved. Episode 0 would stop before it starts.")
    assert lines("choices.csv") == ["episode,stop", "0,2"]
    visit.faults.clear()
    press(page, "c")
    saved(page)
    assert lines("choices.csv") == ["episode"]
    page = visit(serve(source, "--labels=choices.csv", "--trim=2:").addresses.page)
    assert frame_number(camera(page, "observation/image")) == 2
    press(page, "ArrowRight [")
    expect(page.locator("#failure")).to_contain_text("without the trimming flags")


def test_a_damaged_episode_shows_its_error_and_can_be_dropped(visit, serve, source, cli, tmp_path):
    (tmp_path / source / "episode_1.npz").write_bytes(b"PK\3\4")
    page = visit(serve(source).addresses.page)
    press(page, "n")
    expect(page.locator("#clip-problems")).to_contain_text("episode_1.npz")
    assert page.is_hidden("#cameras")
    press(page, "d n")
    expect_episode(page, 2)
    assert frame_number(camera(page, "observation/image")) == 2 * 64
    assert [frame_number(episode["observation/image"][0]) for episode in applied(page, cli)] == [0, 128, 192]


def test_a_long_video_is_in_step_wherever_it_is_sought(visit, serve, tmp_path):
    steps = np.arange(300)
    episodes = [
        {"observation/image": numbered_frames(steps + 1000 * n), "action": steps[:, None] + 0.5} for n in (0, 1)
    ]
    episodio.write(episodes, tmp_path / "video", format="lerobot", fps=100, video_codec="h264", progress=False)
    page = visit(serve(tmp_path / "video", "--no-check").addresses.page)
    open_episode(page, 1)
    for step in (299, 63, 64, 130, 0):
        page.fill("#scrubber", str(step))
        expect_step(page, step)
        assert (frame_number(camera(page, "image")), readouts(page, "action")) == (1000 + step, [str(step + 0.5)])
    press(page, "Space")
    expect_step(page, 299)
    press(page, "p")  # It goes on playing.
    expect_episode(page, 0)
    expect_step(page, 299)
    assert frame_number(camera(page, "image")) == 299
