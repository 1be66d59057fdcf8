"""The inference engines, in float32 unless a file is int8. `contender.environment` has switched their telemetry off."""

from harness import values


def load(job: dict) -> tuple:
    return RUNTIMES[job["module"]](job, values.inputs(job))


def _onnxruntime(job: dict, batch: dict) -> tuple:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job["threads"]
    session = onnxruntime.InferenceSession(
        job.get("int8.onnx", job["onnx"]), options, providers=["CPUExecutionProvider"]
    )
    outputs = []

    def forward() -> None:
        outputs[:] = session.run(job["outputs"], batch)

    return forward, lambda: outputs


def _openvino(job: dict, batch: dict) -> tuple:
    import openvino

    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": job["threads"],
    }
    request = openvino.Core().compile_model(job["onnx"], "CPU", settings).create_infer_request()

    def forward() -> None:
        request.infer(batch, share_inputs=True, share_outputs=True)

    return forward, lambda: [request.get_tensor(name).data for name in job["outputs"]]


def _mnn(job: dict, batch: dict) -> tuple:
    import MNN

    interpreter = MNN.Interpreter(job["mnn"])
    session = interpreter.createSession({"backend": "CPU", "numThread": job["threads"], "precision": "high"})
    inputs = {name: interpreter.getSessionInput(session, name) for name in batch}
    outputs = [interpreter.getSessionOutput(session, name) for name in job["outputs"]]
    nchw = MNN.Tensor_DimensionType_Caffe
    host_inputs = {name: MNN.Tensor(x.shape, MNN.Halide_Type_Float, x, nchw) for name, x in batch.items()}
    host_outputs = [MNN.Tensor(output.getShape(), MNN.Halide_Type_Float, nchw) for output in outputs]

    def forward() -> None:
        for name, tensor in inputs.items():
            tensor.copyFrom(host_inputs[name])
        interpreter.runSession(session)
        for tensor, host in zip(outputs, host_outputs, strict=True):
            tensor.copyToHostTensor(host)

    return forward, lambda: [host.getNumpyData() for host in host_outputs]


RUNTIMES = {"onnxruntime": _onnxruntime, "openvino": _openvino, "MNN": _mnn}
