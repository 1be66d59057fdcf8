"""`python -m pycaffe_lite` is the `pycaffe-lite` command."""

import sys

from pycaffe_lite.cli.main import main

sys.exit(main())
