"""Share one run among worker processes. Numbering the frames gives the noise that one process would draw."""

import sys
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import runtime

WORKERS, FRAMES_EACH = 2, 50
TEXT = "The vote will take place tomorrow."


def job(link: runtime.Link, number: int) -> list[str]:
    return link.send([TEXT] * FRAMES_EACH, runtime.Rayleigh(9, seed=0, first_frame=number * FRAMES_EACH))


if __name__ == "__main__":
    link = runtime.Link.load(sys.argv[1] if sys.argv[1:] else "bundles/deepsc", threads=1)
    with ProcessPoolExecutor(WORKERS, get_context("spawn")) as pool:
        received = [text for texts in pool.map(job, [link] * WORKERS, range(WORKERS)) for text in texts]
    print(f"{received.count(TEXT)} of {len(received)} arrived as: {TEXT}")
