"""`python -m rcnn_cli`, which is also how torchrun starts a rank."""

import os
import sys
from pathlib import Path

# Python puts the working directory first on the path, where a user's `stages.py` or `rcnn/` would
# shadow ours. It stays only if this package came from it. Spawned workers inherit the path.
if sys.path[0] == os.getcwd() and not Path(__file__).parent.parent.samefile(sys.path[0]):
    del sys.path[0]

from rcnn_cli.main import main  # noqa: E402

main()
