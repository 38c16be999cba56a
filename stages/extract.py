"""`extract`: what its two methods share."""

from typing import Any

from stages.backbone import Weights
from stages.run import Run
from stages.stage import PerImageStage, Stage


class Extract(PerImageStage):
    name = "extract"
    version = 1

    def __init__(self, run: Run, backbone: Weights, *needs: Stage) -> None:
        super().__init__(run, *needs)
        self.backbone = backbone

    def shape(self) -> dict[str, Any]:
        """The settings, besides the backbone, that decide what is stored."""
        raise NotImplementedError

    def describer(self) -> Any:
        """What runs the network. Making it refuses a backbone that cannot give what is asked."""
        raise NotImplementedError

    def settings(self) -> dict[str, Any]:
        return self.run.pretrained.settings() | self.shape()

    def given_files(self) -> dict[str, str]:
        return self.run.pretrained.files()

    def prepare(self) -> None:
        self.run.pretrained.fetch()
        if self.tally()[0]:
            self.describer()

    def runs_a_network(self) -> bool:
        return True

    def announced(self) -> Any:
        """The `describer`, once the user has been told where it runs."""
        describer, network = self.describer(), self.backbone.network()
        self.run.console.say(f"The backbone runs on {network.device} in {network.arithmetic}.")
        return describer

    def release(self) -> None:
        self.backbone.release()

    def threads(self) -> int:
        """Two more than the network needs, which decode and write meanwhile."""
        return self.run.hardware.workers + 2

    def hardware(self) -> dict[str, str]:
        network = self.backbone.network()
        return {"device": network.device.type, "precision": network.arithmetic}
