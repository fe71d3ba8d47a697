"""The link through GNU Radio's channel model. Run it with GNU Radio's Python; gnuradio_link.grc is its twin."""

import sys
import threading

import pmt
from gnuradio import channels, gr, pdu

import runtime
from runtime.adapters.gnuradio import Receiver, Transmitter, pdu_text, text_pdu
from runtime.console import printable

SNR_DB = 12
TEXTS = ["The vote will take place tomorrow.", "Pay 512.75 EUR to Zoë by 3 May!"]


class Printer(gr.basic_block):
    def __init__(self) -> None:
        super().__init__("printer", None, None)
        self.printed = threading.Semaphore(0)
        self.message_port_register_in(pmt.intern("in"))
        self.set_msg_handler(pmt.intern("in"), self.show)

    def show(self, message: object) -> None:
        print(printable(pdu_text(message)))
        self.printed.release()


link = runtime.Link.load(sys.argv[1] if sys.argv[1:] else "bundles/deepsc")
transmitter, receiver, printer = Transmitter(link), Receiver(link), Printer()
to_stream = pdu.pdu_to_tagged_stream(gr.types.complex_t, "packet_len")
to_pdu = pdu.tagged_stream_to_pdu(gr.types.complex_t, "packet_len")
# The model's resampler runs 3 samples ahead of the tags. These taps delay the samples by as much.
channel = channels.channel_model(noise_voltage=10 ** (-SNR_DB / 20), taps=[0, 0, 0, 1])

graph = gr.top_block()
graph.msg_connect(transmitter, "out", to_stream, "pdus")
graph.connect(to_stream, channel, to_pdu)
graph.msg_connect(to_pdu, "pdus", receiver, "in")
graph.msg_connect(receiver, "out", printer, "in")
graph.start()
for text in [*TEXTS, "."]:  # the model holds back its last 8 samples, so one more text pushes them out
    transmitter.to_basic_block()._post(pmt.intern("in"), text_pdu(text))
arrived = all(printer.printed.acquire(timeout=60) for _ in TEXTS)
graph.stop()
graph.wait()
sys.exit(0 if arrived else "A text did not arrive.")
