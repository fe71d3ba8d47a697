id: semlink_transmitter
label: DeepSC Transmitter
category: '[semlink]'
flags: [python]

parameters:
-   id: bundle
    label: Bundle
    dtype: dir_select
    default: bundles/deepsc
-   id: engine
    label: Engine
    dtype: enum
    options: [auto, onnx, fused, trt, onnx-cuda]
    default: auto
-   id: threads
    label: Threads (0 for all)
    dtype: int
    default: '1'

inputs:
-   domain: message
    id: in

outputs:
-   domain: message
    id: out

asserts:
- ${ threads >= 0 }

templates:
    imports: |-
        import runtime
        from runtime.adapters import gnuradio as semlink
    make: semlink.Transmitter(runtime.Link.load(${bundle}, '${engine}', threads=${threads} or None))

documentation: |-
    Takes a text as a PDU of UTF-8 bytes or as a PMT symbol, and gives a complex PDU for each of its frames.
    Symbols have a mean energy of 1, so a noise voltage of 10 ** (-snr_db / 20) gives that Es/N0.

file_format: 1
