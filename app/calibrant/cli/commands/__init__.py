"""Each module's `app` is merged into the program.

`--help` imports them all, so a command imports what it needs inside its body.
"""
