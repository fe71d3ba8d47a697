id: semlink_receiver
label: DeepSC Receiver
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
-   id: beam
    label: Beam Width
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
- ${ 1 <= beam <= 32 }

templates:
    imports: |-
        import runtime
        from runtime.adapters import gnuradio as semlink
    make: semlink.Receiver(runtime.Link.load(${bundle}, '${engine}', threads=${threads} or None), beam=${beam})

documentation: |-
    Takes a complex PDU of equalised symbols for each frame, and gives a PDU of UTF-8 bytes for each text.
    A PDU that is not whole tokens, holds NaN or comes from another model is dropped with a warning.

file_format: 1
