"""Where the package's files are. An editable install keeps what CMake builds in another folder."""

from pathlib import Path

from torch_graft import _runtime  # In an editable install, this import rebuilds what has changed.

PYTHON_FOLDER = Path(__file__).parent
BUILT_FOLDER = Path(_runtime.__file__).parent  # Libraries, bundled plugins and headers.
IS_EDITABLE = BUILT_FOLDER != PYTHON_FOLDER
