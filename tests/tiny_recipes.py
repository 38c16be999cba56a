"""The GPU check's workload with networks small enough for the suite."""

from benchmarks.gpu_check import narrow_alexnet
from benchmarks.gpu_check.workloads import SMALL

# At these sizes the pooling grids do not divide the maps.
CHAIN = narrow_alexnet.SETTINGS | {"features.size": 163}
STREAMS = {"features.architecture": "test_vit", "fine.architecture": "test_resnet"}
TINY = SMALL._replace(
    steps=3,
    stand_ins={
        "alexnet": CHAIN,
        "vgg16": CHAIN,
        "mobilenetv3_large_100": {"features.architecture": "test_resnet", "features.size": 96},
        "vit_small_patch14_dinov2": STREAMS,
        "vit_base_patch14_dinov2": STREAMS,
    },
)
