"""Dtypes, which a Python device knows by PyTorch's names, in the numbers of the plugin ABI."""

from collections.abc import Collection

from torch_graft._errors import GraftError, nearest
from torch_graft._runtime import DTYPE_NAMES


def dtype_number(dtype: object) -> int:
    name, known = str(dtype).removeprefix("torch."), DTYPE_NAMES[1:]
    if name not in known:
        raise GraftError(f"{dtype!r} is not a dtype; did you mean '{nearest(name, known)}'?")
    return DTYPE_NAMES.index(name)


def dtype_set(dtypes: Collection[object]) -> int:
    if isinstance(dtypes, str) or not isinstance(dtypes, Collection):
        raise GraftError(f"expected a collection of dtypes, such as [{dtypes!r}]")
    return sum({1 << dtype_number(dtype) for dtype in dtypes})
