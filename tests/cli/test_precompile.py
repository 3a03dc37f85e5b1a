import psutil

from slatelab.cli import precompile


def test_presets_that_were_compiled_start_no_process(monkeypatch, tmp_path):
    monkeypatch.setattr(precompile, "user_cache_path", lambda name: tmp_path)
    *compiled, pending = precompile.PRESET_SETTINGS
    precompile.compile_presets(compiled)
    with precompile.compile_in_background() as (process,):
        assert process.args[-2:] == [precompile.__name__, pending]
    assert not psutil.pid_exists(process.pid)
    precompile.compile_presets([pending])
    with precompile.compile_in_background() as processes:
        assert processes == []
