"""Running a frozen network in torch, on any device and in any precision."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from rcnn.arrays import Array
from rcnn.runtime.device import DTYPES, find_device, find_precision
from rcnn.runtime.frozen import Frozen
from rcnn.runtime.hardware import Hardware
from rcnn.runtime.out_of_memory import explaining_out_of_memory
from rcnn.runtime.runner import Runner, cpu_threads
from rcnn.runtime.threads import accelerator_thread, call_on, use_cores


class InTorch(Runner):
    """On a CPU it keeps to fp32 unless told otherwise, and so agrees with ONNX Runtime."""

    def __init__(self, network: Frozen, hardware: Hardware) -> None:
        self._device = device = find_device(hardware.device)
        self.device, self.on_cpu = str(device), device.type == "cpu"
        if self.on_cpu:
            super().__init__(*cpu_threads(hardware, use_cores))
        else:
            super().__init__(accelerator_thread(device))
        is_default = self.on_cpu and hardware.precision == "auto"
        self.arithmetic = "fp32" if is_default else find_precision(hardware.precision, device)
        network.prepare_for_torch(DTYPES[self.arithmetic])
        with explaining_out_of_memory(
            f"{device} has too little free memory for the network. Free some, use "
            "--device cpu, or choose a smaller features.backbone."
        ):
            self.network, self.facts = call_on(device, network.to, device), network.facts

    def forward(self, *inputs: Any) -> list[Array]:
        with torch.inference_mode():
            outputs = self.network(*map(self.upload, inputs))
            return [each.contiguous().cpu().numpy() for each in outputs]

    def upload(self, values: Array | Tensor) -> Tensor:
        if not isinstance(values, Tensor):
            values = torch.from_numpy(np.require(values, requirements=["C", "W"]))
        return values.to(self._device)
