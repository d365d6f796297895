"""PyTorch's private names are all in _torch.py, and the running PyTorch has them.

These tests need no device and no bridge.
"""

import ast
import re
import textwrap

import pytest
from starting import forked
from support import ROOT, python
from torch_graft import _torch

PACKAGE = ROOT / "python/torch_graft"
OTHER_FILES = sorted({*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.pyi")} - {PACKAGE / "_torch.py"})

# A name's owner cannot be told from the source, so each counts as PyTorch's unless it is known.
PYTHONS = {
    "_asdict",
    "_bootstrap_inner",
    "_exit",
    "_fields",
    "_getframe",
    "_initializing",
    "_replace",
}
PYTHONS |= {"_is_gil_enabled", "_shutdown"}
DEVICE_PROTOCOL = {"_exchange_device", "_initialized"}
GRAFTS_OPS = {"_reraise"}
PARTS_OF_OP_NAMES = {"_foreach_", "_impl", "_overrideable"}
MODULES = {path.stem for path in PACKAGE.rglob("*")}


def is_private(name):
    return bool(re.fullmatch(r"_+[A-Za-z]\w*", name)) and not re.fullmatch(r"__\w+__", name)


def is_private_path(path):
    root, *rest = re.split("[.:]", path)
    is_op = rest[:1] == ["ops"]
    return root == "torch" and any(map(is_private, rest[3:] if is_op else rest))


def paths_in(text):
    return [path for path in re.findall(r"\btorch[.:][\w.:]+", text) if is_private_path(path)]


def own_members(tree):
    """Methods, and what is assigned through `self`, once for each definition."""
    for node in ast.walk(tree):
        if isinstance(node, ast.ClassDef):
            yield from (item.name for item in node.body if isinstance(item, ast.FunctionDef))
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield from [node.attr] * (ast.unparse(node.value) == "self")


def violations(source, op_names):
    tree = ast.parse(source)
    nodes = list(ast.walk(tree))
    members = list(own_members(tree))
    variables = {node.id for node in nodes if isinstance(node, ast.Name)}
    docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
    known = PYTHONS | DEVICE_PROTOCOL
    in_strings = known | GRAFTS_OPS | PARTS_OF_OP_NAMES | MODULES | op_names | variables

    def is_allowed(attribute):
        owner = ast.unparse(attribute.value)
        if re.fullmatch(r"aten|torch\.ops\.\w+", owner):
            return True
        if owner == "super()":  # The override is one definition, and Graft's base class another.
            return members.count(attribute.attr) > 1
        return not is_private_path(ast.unparse(attribute)) and attribute.attr in {*known, *members}

    def names_in(node):
        if isinstance(node, ast.Import):
            return [alias.name for alias in node.names if is_private_path(alias.name)]
        if isinstance(node, ast.ImportFrom):
            return filter(is_private_path, (f"{node.module}.{a.name}" for a in node.names))
        if isinstance(node, ast.Attribute) and is_private(node.attr) and not is_allowed(node):
            return [node.attr]
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            text = "" if node in docstrings else node.value
            is_known = text in in_strings or text.startswith("_graft_")
            return [text] if is_private(text) and not is_known else paths_in(text)
        return []

    return [(node.lineno, name) for node in nodes for name in names_in(node)]


@pytest.fixture(scope="module")
def op_names():
    done = forked("from torch_graft import _torch; print(*_torch.all_op_names())")
    return set(re.findall(r"aten::(\w+)", done.stdout))


def test_no_other_file_spells_a_private_name(op_names):
    assert len(OTHER_FILES) > 50
    found = [
        f"{path.relative_to(ROOT)}:{line}: {name}"
        for path in OTHER_FILES
        for line, name in violations(path.read_text(), op_names)
        # Integrations spell the private names of their own libraries, and check them before use.
        if path.parent.name != "_integrations" or name.startswith("torch")
    ]
    assert not found, "move these to _torch.py:\n" + "\n".join(found)


@pytest.mark.parametrize(
    "source",
    [
        "import torch._dynamo",
        "import torch.utils._pytree as trees",
        "from torch import _C",
        "from torch._ops import OpOverload",
        "from torch.overrides import _get_current_function_mode_stack as stack",
        "torch._C.DispatchKey.CPU",
        "torch.cuda._exchange_device(0)",
        "dist._functional_collectives",
        "op._schema.name",
        "tensor._base = None",
        "f'{op._schema}'",
        "aten.add.Tensor._op_dk(key)",
        "torch.ops.aten.add._qualified_op_name",
        "getattr(op, '_schema')",
        "getattr(torch.backends, '__allow_nonbracketed_mutation')",
        "vars(module)['_modules']",
        "import_module('torch._dynamo.utils')",
        "when_imported(f'torch.testing._internal.{name}', patch)",
        "def f(op: 'str | torch._ops.OpOverload'): pass",
        "class Layer(Module):\n def f(self): return self._parameters",
        "class Layer(Module):\n def _apply(self, f): return super()._apply(f)",
    ],
)
def test_the_scan_catches(source, op_names):
    assert violations(source, op_names)


def test_the_scan_passes_what_is_public_or_grafts(op_names):
    source = """
        '''Prose may mention torch._C.'''
        from torch_graft import _torch
        ops = aten._to_copy.default, torch.ops.graft._own, "_to_copy", "torch.ops.aten._to_copy"
        class Own:
            def __init__(self):
                self._version = torch.__version__, _torch.slot_name(), row._replace()
    """
    assert violations(textwrap.dedent(source), op_names) == []


def test_what_the_c_files_look_up_is_listed():
    """They name a module in one string, and its attribute in the next."""
    looked_up = set()
    for path in (ROOT / "python/csrc").glob("*.[ch]"):
        strings = re.findall(r'"((?:[^"\\\n]|\\.)*)"', path.read_text())
        pairs = zip(strings, [*strings[1:], ""], strict=False)
        looked_up |= {f"{module}:{name}" for module, name in pairs if paths_in(module)}
    assert looked_up and looked_up <= _torch.MEMBERS.keys()


def test_each_alias_is_defined_and_used():
    """To a type checker, _torch has every attribute."""
    used = set()
    for node in (node for path in OTHER_FILES for node in ast.walk(ast.parse(path.read_text()))):
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) == "_torch":
            used.add(node.attr)
        elif isinstance(node, ast.ImportFrom) and node.module == _torch.__name__:
            used.update(alias.name for alias in node.names)
    assert used - vars(_torch).keys() - _torch.OBJECTS.keys() == set()
    assert _torch.OBJECTS.keys() - used == set()


def test_importing_the_names_imports_no_pytorch():
    python("import sys, torch_graft._torch; assert 'torch' not in sys.modules")


def test_this_pytorch_has_every_name():
    """In a process of its own, since importing PyTorch's tests changes its settings."""
    python(
        """
        import torch
        from torch_graft import _torch

        @torch.library.custom_op("sample::op", mutates_args=())
        def custom_op(x: torch.Tensor) -> torch.Tensor: ...

        # Some attributes are on instances only.
        samples = {"torch.nn:Module": torch.nn.Module(), "torch.library:CustomOpDef": custom_op}
        samples["torch.library:Library"] = torch.library.Library("sample", "FRAGMENT")
        release = torch.__version__.split(".")[:2]
        paths = [*_torch.OBJECTS.values(), *_torch.TEST_FLAG_MODULES]
        for path, since in _torch.MEMBERS.items():
            if [*map(int, release)] >= [*map(int, since.split("."))]:
                paths.append(path)

        missing = []
        for path in paths:
            owner, _, name = path.rpartition(".")
            try:
                getattr(samples[owner], name) if owner in samples else _torch.find(path)
            except (AttributeError, ImportError) as error:
                missing.append(f"{path}: {error}")
        assert not missing, "\\n".join(missing)
        """,
        TORCH_DEVICE_BACKEND_AUTOLOAD=0,
    )
