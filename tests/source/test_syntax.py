import gc
import time
from concurrent.futures import ThreadPoolExecutor

from difftest._data.syntax import parse


def test_threads_parse_while_the_collector_lets_others_run():
    def parse_at_depth(depth):
        return parse_at_depth(depth - 1) if depth else len(parse("f(g([1, 2]))\n" * 200).body)

    def let_others_run(*_):
        time.sleep(1e-4)

    gc.callbacks.append(let_others_run)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert list(threads.map(parse_at_depth, range(12))) == [200] * 12
    finally:
        gc.callbacks.remove(let_others_run)
