"""`graft tune`: runs a script, and then searches for faster tilings of its costliest products."""

import argparse
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, NoReturn

from tqdm import tqdm

from torch_graft import _runtime
from torch_graft._errors import GraftError, tell
from torch_graft._startup import tuning
from torch_graft._startup.tuning import Tiling
from torch_graft._tools import script as scripts

# One field at a time is varied, in this order. The factor comes first, as it says what a row is.
CHOICES = {
    "vector_factor": (1, 2),
    "columns": (16, 32, 64, 128, 192, 256, 384, 512),
    "rows": (24, 48, 96, 192, 384, 768),
    "depth": (64, 128, 256, 512, 1024),
}
TRIAL_SECONDS = 0.01
HOT_SHARE = 0.95  # Of the time in products. The rest is not worth a search.
MIN_GAIN = 1.03  # Less is within the noise.
REMATCHES = 3


class Product(NamedTuple):
    device: str
    key: str
    launches: int


def _time(backend: _runtime.Backend, product: Product, tiling: Tiling) -> float:
    return backend.time_tiling(product.device, product.key, tiling, TRIAL_SECONDS)


def _hottest(costs: dict[Product, float]) -> Iterator[Product]:
    left = HOT_SHARE * sum(costs.values())
    for product in sorted(costs, key=costs.__getitem__, reverse=True):
        if left > 0:
            yield product
        left -= costs[product]


def _search(
    backend: _runtime.Backend, product: Product, bar: "tqdm[NoReturn]"
) -> tuple[Tiling, float]:
    """The best tiling, and how many times faster it is than the heuristics' choice."""
    best, seconds = Tiling(), _time(backend, product, Tiling())
    for field, values in CHOICES.items():
        for trial in [best._replace(**{field: value}) for value in values]:
            if (taken := _time(backend, product, trial)) * MIN_GAIN < seconds:
                best, seconds = trial, taken
            bar.update()

    # The fastest of many noisy times flatters the winner, so it has to win again, each time.
    gain = min(
        _time(backend, product, Tiling()) / _time(backend, product, best) for _ in range(REMATCHES)
    )
    return (best, gain) if best != Tiling() and gain > MIN_GAIN else (Tiling(), 1.0)


def _costs(backend: _runtime.Backend) -> dict[Product, float]:
    products = [Product(*entry) for entry in _runtime.tunables()]
    return {
        product: product.launches * _time(backend, product, Tiling())
        for product in tqdm(products, desc="timing", unit="product", leave=False, disable=None)
        if product.launches
    }


def tune(options: argparse.Namespace) -> int:
    scripts.prepare(options.script, options.device)
    out: Path = options.out or Path(scripts.active_plugin().path.stem + tuning.SUFFIX)
    table = tuning.read(out) if out.exists() else {}
    out = out.absolute()  # The script may change the folder.
    if not os.access(out.parent, os.W_OK):
        raise GraftError(f"cannot write the tuning file {out}; name another with --out")

    _runtime.record_tunables()
    if status := scripts.exit_status_of(options.script, options.arguments):
        tell("the script failed, so nothing was tuned")
        return status
    backend = scripts.active_plugin().backend
    try:
        costs = _costs(backend)
    except RuntimeError as error:
        raise GraftError(f"cannot time the script's products: {error}") from None
    if not costs:
        raise GraftError(
            "the script launched no product or convolution of Graft's own, so there is nothing to "
            "tune; those that a plugin's library or the fallback runs have no tiling"
        )

    hot, saved, searched, count = list(_hottest(costs)), 0.0, 0, 0
    trials = len(hot) * sum(map(len, CHOICES.values()))
    with (
        contextlib.suppress(KeyboardInterrupt),
        tqdm(total=trials, unit="trial", disable=None) as bar,
    ):
        for product in hot:
            tiling, gain = _search(backend, product, bar)
            searched += 1
            tilings = table.setdefault(product.device, {})
            tilings.pop(product.key, None)
            if tiling != Tiling():
                tilings[product.key] = tiling
                saved += costs[product] * (1 - 1 / gain)
                count += 1
    tuning.write(out, table)
    tell(
        f"searched {searched} of {len(costs)} products, and found a faster tiling for {count}, "
        f"which saves {saved / sum(costs.values()):.0%} of the time in products; wrote {out}"
    )
    return 0
