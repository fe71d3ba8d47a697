"""The link as GNU Radio 3.10 blocks on PDUs: a PDU of UTF-8 bytes for each text, and of symbols for each frame.

Both blocks keep a PDU's metadata. A frame's also has `semlink_frame`, which is the model, the text's number, the
frame's place in the text and the text's count of frames. It survives a tagged stream as a tag.
"""

from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from runtime import Link
from runtime.decoding.search import Search
from runtime.errors import InputError
from runtime.frames import Frames
from runtime.packing import spread
from runtime.text.chunking import MAX_TEXT_CHARACTERS

try:
    import pmt
    from gnuradio import gr
except ModuleNotFoundError as error:
    message = f"{error}. The GNU Radio blocks run in GNU Radio's own Python: see docs/radios.md."
    raise ModuleNotFoundError(message, name=error.name) from None

BLOCKS_PATH = Path(__file__).parent / "grc"  # for GRC_BLOCKS_PATH
MAX_BATCH = 256
MAX_PARTS = 1 << 20

IN, OUT, FRAME = map(pmt.intern, ("in", "out", "semlink_frame"))

Pmt = Any


class _PduBlock(gr.basic_block):
    """Works on all waiting PDUs as one batch. A bad one is logged, counted in `dropped`, and spoils no other."""

    def __init__(self, name: str, link: Link | str | PathLike[str]) -> None:
        self.link = link if isinstance(link, Link) else Link.load(link)
        super().__init__(name, None, None)
        self.dropped = 0
        self._model = int(self.link.identity[:15], 16)
        self._log = gr.logger(self.alias())
        self.message_port_register_in(IN)
        self.message_port_register_out(OUT)
        self.set_msg_handler(IN, self.handle)

    def handle(self, message: Pmt) -> None:
        messages = [message]
        while len(messages) < MAX_BATCH and not self.empty_p(IN):
            messages.append(self.delete_head_nowait(IN))
        for result in self.process(messages):
            self.message_port_pub(OUT, result)

    def process(self, messages: list[Pmt]) -> list[Pmt]:
        """The PDUs that go out for those that came in."""
        raise NotImplementedError

    def _parsed[T](self, parse: Callable[[Pmt], T], messages: list[Pmt]) -> Iterator[T]:
        for message in messages:
            try:
                yield parse(message)
            except InputError as error:
                self.dropped += 1
                self._log.warn(f"Dropped a message. {error}")


class Transmitter(_PduBlock):
    """Takes texts as byte PDUs or PMT symbols, and gives a complex PDU for each frame, with mean energy 1."""

    def __init__(self, link: Link | str | PathLike[str]) -> None:
        super().__init__("semlink_transmitter", link)
        self._texts_sent = 0

    def process(self, messages: list[Pmt]) -> list[Pmt]:
        given = list(self._parsed(_text, messages))
        frames = self.link.transmit([text for _, text in given])
        index = np.asarray(frames.text_index)
        parts = np.bincount(index).tolist()
        places = (np.arange(len(index)) - np.searchsorted(index, index)).tolist()
        results = []
        for row, length, text, place in zip(
            frames.symbols, frames.lengths.tolist(), index.tolist(), places, strict=True
        ):
            label = pmt.init_s64vector(4, [self._model, self._texts_sent + text, place, parts[text]])
            symbols = pmt.init_c32vector(length, row[:length].tolist())
            results.append(pmt.cons(pmt.dict_add(given[text][0], FRAME, label), symbols))
        self._texts_sent += len(given)
        return results


class _Part(NamedTuple):
    """A received frame. `text` is `None` where its PDU did not tell: it is then a text by itself."""

    metadata: Pmt
    symbols: np.ndarray
    text: int | None = None
    place: int = 0
    parts: int = 1


class Receiver(_PduBlock):
    """Takes a complex PDU of equalised symbols for each frame, and gives a byte PDU for each text.

    A text that lost frames comes out with the rest, at the latest when the next text arrives.
    """

    def __init__(self, link: Link | str | PathLike[str], beam: int = 1, length_penalty: float = 0.0) -> None:
        self._search = Search(beam, length_penalty)
        super().__init__("semlink_receiver", link)
        self._waiting: list[_Part] = []

    def process(self, messages: list[Pmt]) -> list[Pmt]:
        texts: list[list[_Part]] = []
        for part in self._parsed(self._frame, messages):
            if self._waiting and (part.text != self._waiting[-1].text or part.place <= self._waiting[-1].place):
                texts.append(self._finish())
            self._waiting.append(part)
            if part.place == part.parts - 1:
                texts.append(self._finish())
        if not texts:
            return []
        rows = [part.symbols for text in texts for part in text]
        lengths = np.array([len(row) for row in rows])
        symbols = spread(np.concatenate(rows), np.arange(lengths.max()) < lengths[:, None])
        frames = Frames(symbols, lengths, np.repeat(np.arange(len(texts)), [len(text) for text in texts]))
        received = self.link.receive(frames, self._search.beam, self._search.length_penalty)
        return [
            text_pdu(content, pmt.dict_delete(text[0].metadata, FRAME))
            for text, content in zip(texts, received, strict=True)
        ]

    def _finish(self) -> list[_Part]:
        parts, self._waiting = self._waiting, []
        if lost := parts[0].parts - len(parts):
            self._log.warn(f"Text {parts[0].text} lost {lost} of its {parts[0].parts} frames.")
        return parts

    def _frame(self, message: Pmt) -> _Part:
        if not (pmt.is_pdu(message) and pmt.is_c32vector(pmt.cdr(message))):
            raise InputError("symbols must be a PDU of complex numbers.")
        metadata = pmt.car(message)
        vector = pmt.cdr(message)
        per_token = self.link.config.symbols_per_token
        length = pmt.length(vector)
        most = per_token * self.link.config.max_tokens
        if length % per_token or length > most:
            raise InputError(
                f"A PDU's length must be whole tokens of {per_token} symbols, {most} at most, not {length}."
            )
        symbols = np.array(pmt.c32vector_elements(vector), np.complex64)
        if not np.isfinite(symbols).all():
            raise InputError("symbols holds NaN or infinity.")
        if pmt.is_null(label := pmt.dict_ref(metadata, FRAME, pmt.PMT_NIL)):
            return _Part(metadata, symbols)
        readable = pmt.is_s64vector(label) and pmt.length(label) == 4
        model, text, place, parts = pmt.s64vector_elements(label) if readable else [0] * 4
        if not 0 <= place < parts <= MAX_PARTS:
            raise InputError("semlink_frame is not as the transmitter wrote it.")
        if model != self._model:
            raise InputError("The frame was made with another model.")
        return _Part(metadata, symbols, text, place, parts)


def _text(message: Pmt) -> tuple[Pmt, str]:
    """The metadata and the text of a message."""
    try:
        if pmt.is_symbol(message):
            metadata = pmt.make_dict()
            text = pmt.symbol_to_string(message)
        elif pmt.is_pdu(message) and pmt.is_u8vector(pmt.cdr(message)):
            metadata = pmt.car(message)
            text = bytes(pmt.u8vector_elements(pmt.cdr(message))).decode()
        else:
            raise InputError("A text must be a PDU of bytes, or a PMT symbol.")
    except UnicodeDecodeError:
        raise InputError("A text must be UTF-8.") from None
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InputError(f"A text is over the limit of {MAX_TEXT_CHARACTERS:,} characters.")
    return metadata, text


def text_pdu(text: str, metadata: Pmt | None = None) -> Pmt:
    """The byte PDU of `text`."""
    content = text.encode()
    return pmt.cons(pmt.make_dict() if metadata is None else metadata, pmt.init_u8vector(len(content), list(content)))


def pdu_text(message: Pmt) -> str:
    """The text in a byte PDU."""
    return _text(message)[1]
