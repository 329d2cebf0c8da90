"""`splitrange deploy`, as a user runs it."""

from command import splitrange


def deploy(kind, out, *options):
    command = splitrange("deploy", kind, "--out", out, *options)
    assert command.status == 0, command.err
    return out
