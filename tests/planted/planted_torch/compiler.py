"""A backend for torch.compile that gets some ops wrong, each in other circumstances."""

import os

import torch


def _doubled(op):
    return lambda x: 2 * op(x)


def _with_gradient_negated(op):
    return lambda x: 2 * op(x).detach() - op(x)


def _overwriting_its_input(op):
    return lambda x: (op(x), x.detach().zero_())[0]


def backend_for(mode):
    def miscompile(module, inputs):
        ops = {node.target for node in module.graph.nodes}
        bugs = {
            torch.tan: mode == "graph" and _doubled,
            torch.atan: mode == "pijit" and _doubled,
            torch.asin: _with_gradient_negated,
            torch.log2: any(isinstance(value, torch.SymInt) for value in inputs) and _doubled,
            # The rest need two ops in one graph.
            torch.sinh: torch.cosh in ops and _doubled,
            torch.expm1: torch.log1p in ops and _with_gradient_negated,
            torch.ceil: torch.floor in ops and _overwriting_its_input,
        }
        if {torch.erf, torch.erfc} <= ops:
            os.abort()
        # This crash happens once: it removes the file that asks for it.
        if {torch.sin, torch.cos} <= ops and os.path.exists(once := os.environ.get("PLANTED_CRASH", "")):
            os.remove(once)
            os.abort()
        for node in module.graph.nodes:
            if bug := bugs.get(node.target):
                node.target = bug(node.target)
        module.recompile()
        return module.forward

    return miscompile
