import pytest
from support.episodes import save_episodes
from support.outputs import snapshot

import episodio
from episodio.formats.registry import conversion_options
from episodio.options.base import chosen_among, declared


def test_a_keyword_is_parsed_as_its_flag_is(tmp_path, cli):
    source, given = save_episodes(tmp_path / "source"), {"crf": "35", "fps": "10", "stride": "2", "workers": "1"}
    cli("convert", source, "-o", tmp_path / "a", "--to", "lerobot", *(f"--{k}={v}" for k, v in given.items()))
    episodio.convert(source, tmp_path / "b", to="lerobot", lossless="no", **given)
    assert snapshot(tmp_path / "a") == snapshot(tmp_path / "b")


@pytest.mark.parametrize("name", sorted(declared(*conversion_options()).keys() - {"executor"}))
def test_a_keyword_of_the_wrong_type_is_wrong_usage(name):
    with pytest.raises(episodio.UsageError):
        chosen_among({name: object()}, *conversion_options())
