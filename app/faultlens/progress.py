"""What long work says about itself. The command line shows it, and a notebook can with `logging`."""

import logging

progress = logging.getLogger("faultlens.progress")
