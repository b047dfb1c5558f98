"""Parsing Python source from several threads.

Some releases of Python, such as 3.11.7, keep one count of a tree's depth for all threads. If a finalizer
lets another thread parse meanwhile, `ast.parse` raises a SystemError.
"""

from __future__ import annotations

import ast
import threading

_parsing = threading.RLock()


def parse(source: str) -> ast.Module:
    with _parsing:
        return ast.parse(source)


def parse_expression(source: str) -> ast.Expression:
    with _parsing:
        return ast.parse(source, mode="eval")
