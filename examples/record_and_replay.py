"""Write noisy frames as SigMF, for NumPy and for MATLAB, and decode each recording."""

import sys
import tempfile
from pathlib import Path

import runtime
from runtime.console import printable

link = runtime.Link.load(sys.argv[1] if sys.argv[1:] else "bundles/deepsc")
frames = runtime.AWGN(snr_db=12, seed=0)(link.transmit(["The vote will take place tomorrow."]))

with tempfile.TemporaryDirectory() as folder:
    for name in ("air", "air.npy", "air.mat"):
        files = runtime.write_recording(Path(folder, name), frames, link)
        (text,) = link.receive(runtime.read_recording(Path(folder, name), link))
        print(f"{' and '.join(file.name for file in files)}: {printable(text)}")
