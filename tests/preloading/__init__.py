"""Imports each real framework once for the whole test session, and forks the backends' parent processes from that.

The tests start several hundred commands, each of which would spend most of its time on those imports. A command whose
environment could change an import starts its own interpreter, as it does for users.
"""
