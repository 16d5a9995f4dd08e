"""The amdgpuctl command, which is also kubectl-amdgpu."""

import os
import signal
import sys

from amdcore.errors import Failure
from amdgpuctl import arguments, routing


def main() -> None:
    # As an exception, so that whatever a command started is cleaned up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    parser = arguments.parser()
    chosen = parser.parse_args()
    try:
        code = routing.dispatch(chosen, sys.argv[1:])
        sys.stdout.flush()
    except Failure as failure:
        from amdgpuctl.output import printable

        print(f"{parser.prog}: {printable(str(failure), lines=True)}", file=sys.stderr)
        code = failure.exit_code
    except KeyboardInterrupt:
        code = 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 0
    sys.exit(code)


if __name__ == "__main__":
    main()
