import shutil

import pytest

import episodio


@pytest.fixture
def plain(demonstrations, tmp_path):
    def run(source=demonstrations, name="robot", to="lerobot", **options):
        episodio.convert(source, tmp_path / name, to=to, progress=False, **options)
        return tmp_path / name / "README.md"

    return run


def test_the_card_follows_the_dataset(plain, demonstrations):
    card = plain(episodes="0:2", robot_type="so101", verify=True)
    assert card.read_text().startswith("---\ntask_categories:\n- robotics\ntags:\n- LeRobot\n")
    assert "- Robot: so101\n- Episodes: 2\n- Frames: 37\n" in card.read_text()
    assert str(demonstrations.parent) not in card.read_text()
    assert (
        "v2.1\n- Robot: so101\n- Episodes: 1\n" in plain(card.parent, "fewer", "lerobot-v2", episodes="0").read_text()
    )
    assert not plain(card.parent, "other", "rlds").exists()
    assert "- Episodes: 3\n" in plain(episodes="2", append=True).read_text()
    episodio.convert(card.parent, in_place=True, episodes="1:", progress=False)
    assert "- Episodes: 2\n- Frames: 40\n" in card.read_text()
    assert "- Episodes: 1\n" in plain(episodes="0", overwrite=True).read_text()


def test_an_edited_card_is_the_users(plain):
    card = plain(episodes="0")
    card.write_text(text := card.read_text().replace("tags:", "license: mit\ntags:"))
    assert plain(card.parent, "copy", trainer="act").read_text() == text
    assert plain(episodes="1", append=True).read_text() == text
    assert plain(overwrite=True).read_text() == text


def test_a_copy_gains_a_card_only_for_a_trainer(plain):
    (card := plain(episodes="0")).unlink()
    assert not plain(card.parent, "copy").exists()
    assert plain(card.parent, "act", trainer="act").exists()


def test_a_sources_readme_stays(plain, demonstrations, tmp_path):
    (shutil.copytree(demonstrations, tmp_path / "source") / "README.md").write_text("Ours.")
    assert plain(tmp_path / "source", verify=True).read_text() == "Ours."


def test_names_stay_text(plain):
    card = plain(episodes="0", robot_type="<img src=x>\n# [a](b) | _c_ d_e")
    assert "- Robot: \\<img src=x\\> # \\[a\\](b) \\| \\_c\\_ d_e\n" in card.read_text()
