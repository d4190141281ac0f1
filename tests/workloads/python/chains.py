"""Takes callers.c's library. Prints the stacks that reach spin(), and goes through them until its input ends.

A thread that is older than 200 others does the work, so that its state is far down their list."""

import json
import threading

import shop
from pace import goes_on
from shop import ways


def work() -> None:
    crowded.wait()
    is_first = True
    while is_first or goes_on(1.2):
        for way in ways.ALL:
            way()
        if is_first:
            print(json.dumps(list(shop.stacks)), flush=True)
        is_first = False
    done.set()


crowded, done = threading.Event(), threading.Event()
threading.Thread(target=work).start()
for _ in range(200):
    threading.Thread(target=done.wait).start()
crowded.set()
