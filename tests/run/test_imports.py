"""import-linter keeps the layers apart. This covers the files within one layer."""

import grimp


def test_no_two_files_import_each_other():
    graph = grimp.build_graph("difftest", "difftest_backends", "difftest_cases", cache_dir=None)
    cycles = [
        chain
        for module in graph.modules
        for imported in graph.find_modules_directly_imported_by(module)
        if (chain := graph.find_shortest_chain(imported, module))
    ]
    assert cycles == []
