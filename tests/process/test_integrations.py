"""The rules that all integrations follow, on a made-up library. tests/libraries has real ones."""

import textwrap

import pytest
from starting import assert_refused, assert_told, forked

LIBRARY = {
    "__init__": "",
    "early": "def find(hint=None): return 'cpu'",
    "late": """
        class Finder:
            @property
            def device(self): return 'cpu'
            @staticmethod
            def best(): return 'cpu'
        """,
}

INTEGRATION = """
    import types
    from torch_graft import _integrations

    def early(module, changes):
        if module.find() != changes.device:
            changes.wrap(module, "find", "hint")(lambda original, hint=None: hint or changes.device)

    def late(module, changes):
        changes.wrap(module.Finder, "device")(lambda original, self: changes.device)
        changes.wrap(module.Finder, "best")(lambda original: changes.device)

    sys.modules["torch_graft._integrations.lib"] = types.SimpleNamespace(early=early, late=late)
    _integrations.HOOKS = {"lib": {"lib.early": "early", "lib.late": "late"}}
    def state(): return _integrations.reports()[0].state
    def found():
        import lib.early, lib.late
        return {lib.early.find(), lib.late.Finder().device, lib.late.Finder().best()}
    """


@pytest.fixture
def run(tmp_path):
    def run(source, first="", files=None, **variables):
        (tmp_path / "lib").mkdir()
        for name, text in {**LIBRARY, **(files or {})}.items():
            if text is not None:
                (tmp_path / f"lib/{name}.py").write_text(textwrap.dedent(text))
        variables = {"GRAFT_DEVICE": "sim", "PYTHONPATH": tmp_path, **variables}
        return forked(source, textwrap.dedent(INTEGRATION) + first, **variables)

    return run


def test_a_library_is_changed_when_it_is_imported(run):
    done = run("""
        assert state() == "not imported" and "lib" not in sys.modules
        assert found() == {"sim"} and state() == "applied"
        """)
    assert not done.stderr


@pytest.mark.parametrize("importer", ["__init__", "early"])
def test_a_library_that_imports_pytorch_is_changed_once_it_is_whole(run, importer):
    """Its import is the last step of `import torch` here, so nothing is left for `forked` to do."""
    loading = "import torch; torch._import_device_backends()\n"
    first = "import lib.early, torch; torch._import_device_backends = lambda: None"
    done = run("assert found() == {'sim'}", first, {importer: loading + LIBRARY[importer]})
    assert not done.stderr


def test_a_library_with_a_finder_of_its_own_is_changed(run, tmp_path):
    """As an editable install has."""
    source = f"""
        from importlib.machinery import PathFinder
        class Finder:
            def find_spec(self, name, path, target=None):
                return PathFinder.find_spec(name, [{str(tmp_path)!r}]) if name == "lib" else None
        sys.meta_path.append(Finder())
        import lib
        assert lib.find() == "sim"
        """
    first = "_integrations.HOOKS = {'lib': {'lib': 'early'}}"
    run(source, first, {"__init__": LIBRARY["early"]}, PYTHONPATH=None)


def test_a_library_that_copes_is_not_changed(run):
    files = {"early": "def find(): return 'sim'"}
    run("import lib.early; assert state() == 'not needed'", files=files)


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"late": LIBRARY["late"].replace("best", "other")}, "Finder.best is gone"),
        ({"early": "def find(): return 'cpu'"}, "find has no parameter 'hint'"),
        ({"late": None}, "no module lib.late"),
    ],
)
def test_a_changed_library_is_left_wholly_alone(run, files, reason):
    source = f"""
        import lib.early
        if {files.get("late", "") is not None}:
            import lib.late
            assert lib.late.Finder().device == "cpu"
        assert lib.early.find() == "cpu"
        (report,) = _integrations.survey()
        assert report.state == "failed" and {reason!r} in report.reason
        """
    assert_told(run(source, files=files), "lib is left as it is", reason)


@pytest.mark.parametrize("variables", [{"GRAFT_DEVICE": None}, {"GRAFT_INTEGRATIONS": " Off "}])
def test_no_library_is_touched(run, variables):
    run("assert found() == {'cpu'} and state() == 'off'", **variables)


def test_a_survey_imports_the_libraries(run):
    first = "_integrations.HOOKS['absent'] = {'absent.part': 'early'}"
    run("assert [r.state for r in _integrations.survey()] == ['applied', 'not installed']", first)


def test_importing_pytorch_imports_no_integration():
    source = "assert not [name for name in sys.modules if 'torch_graft._integrations.' in name]"
    forked(source, GRAFT_DEVICE="sim")


def test_a_bad_switch_is_refused():
    assert_refused("GRAFT_INTEGRATIONS", "'some'", GRAFT_DEVICE="sim", GRAFT_INTEGRATIONS="some")
