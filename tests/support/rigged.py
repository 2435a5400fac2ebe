"""`calibrant`, with workers that know one kind of job: one that misbehaves on request.

Child processes import this file again, so they are rigged too. They start quickly, without torch.
"""

import sys
from pathlib import Path

RIGGED = {"program": (sys.executable, __file__), "device": "cpu"}

if __name__ in ("__main__", "__mp_main__"):
    from calibrant.worker import jobs

    jobs.__path__[:] = [str(Path(__file__).with_name("rigged_jobs"))]

if __name__ == "__main__":
    from calibrant.cli import main

    main()
