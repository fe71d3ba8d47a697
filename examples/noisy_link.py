"""Send two sentences at several SNRs. Run `python -m export deepsc` first."""

import sys

import runtime
from runtime.console import printable

link = runtime.Link.load(sys.argv[1] if sys.argv[1:] else "bundles/deepsc")
texts = ["The vote will take place tomorrow.", "Pay 512.75 EUR to Zoë by 3 May!"]

print(f"Engine {link.engine} ({link.precision}), AWGN; the receiver knows each frame's length.")
for text in texts:
    print(f"\n sent  {text}")
    for snr_db in (12, 6, 3, 0):
        (received,) = link.send([text], runtime.AWGN(snr_db, seed=0))
        print(f"{snr_db:2} dB  {printable(received)}")
