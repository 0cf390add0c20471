"""What the seeded runs share: their command line, and a process for each case that a fault may end."""

import argparse
import os
import signal
import sys
import traceback

_RAISED = 255


class Died(Exception):
    """The child ended on a signal, or on an exception that it has printed."""


def shard(text):
    """The slice of the cases that "2/8", say, stands for."""
    number, count = map(int, text.split("/"))
    if not 1 <= number <= count:
        raise argparse.ArgumentTypeError(f"there is no part {number} of {count}; they count from 1")
    return slice(number - 1, None, count)


def command_line(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--cases", type=int, default=1000, help="in all the shards together")
    parser.add_argument(
        "--first", type=int, default=0, help="the first case's number, which decides its seed"
    )
    parser.add_argument("--shard", type=shard, default="1/1", help="which of how many equal parts to run")
    return parser


def in_a_child(function):
    """The small number that the function gives."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status < 0 or status == _RAISED:
            raise Died(signal.strsignal(-status) if status < 0 else "raised another exception")
        return status
    status = _RAISED
    try:
        status = function()
    except BaseException:
        traceback.print_exc(limit=-6)
    finally:
        sys.stdout.flush()
        os._exit(status)
