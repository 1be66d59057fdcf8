"""PyTorch: eager or compiled, in either layout, on the CPU or a GPU."""

import torch

from harness import torch_net


def load(job: dict) -> tuple:
    torch.set_num_threads(job["threads"])
    torch.set_flush_denormal(True)
    torch.set_grad_enabled(job["training"])
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = job["tf32"]
    device = "cuda" if job["gpu"] else "cpu"
    layout = torch.channels_last if job.get("channels_last") else torch.contiguous_format

    model = torch_net.build(job).to(device, memory_format=layout)
    optimiser = torch.optim.SGD(model.parameters(), **job["sgd"], fused=True) if job["training"] else None
    if "compile" in job:
        model = torch.compile(model, mode=job["compile"], fullgraph=True, dynamic=False)

    # The host's batch is already in the layout that suits the model, and pinned, as a good data loader leaves it.
    host = [x.to(memory_format=layout) if x.ndim == 4 else x for x in torch_net.input_tensors(job).values()]
    host = [x.pin_memory() for x in host] if job["gpu"] else host
    outputs: list[torch.Tensor] = []

    def forward() -> None:
        outputs[:] = model(*(x.to(device, non_blocking=True) for x in host))

    def step() -> None:
        outputs.clear()
        optimiser.zero_grad()
        forward()
        (outputs[0] if len(outputs) == 1 else sum(outputs)).backward()
        optimiser.step()

    return step if job["training"] else forward, lambda: [output.detach().cpu().numpy() for output in outputs]
