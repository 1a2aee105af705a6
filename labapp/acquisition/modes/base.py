"""The interface between a kind of run and the collector."""

from collections.abc import Callable, Sequence
from typing import Protocol

from labapp.acquisition.capture import CaptureRequest
from labapp.bench import DeviceKind
from labapp.storage.dataset import Dataset
from labapp.storage.layout import Arrays
from models.common.progress import ProgressCallback


class AcquisitionMode(Protocol):
    """A sequence of `count` requests, and the requests that prepare and monitor it."""

    devices: tuple[DeviceKind, ...]
    count: int
    mean_exposure_factor: float
    constants: Arrays
    """Arrays that describe the whole run, by their names in the dataset."""
    row_template: Arrays
    """The shapes and dtypes of the arrays that a request adds to its frame's row."""
    codes: Sequence[CaptureRequest]
    """Three requests with clearly different frames; the first is also the run's reference."""
    darks: Sequence[CaptureRequest]
    """Requests that send no light to the camera, shortest exposure first."""
    frame_scale: float = 1.0
    """The size of a frame's features, relative to the size that pixel counts are stated for."""
    bin_px: int = 1
    """The binning of the frames for monitoring. Resuming sets it before `codes` is read."""

    def create_request(self, index: int) -> CaptureRequest:
        """Return the request for frame `index`."""

    def get_source_name(self, index: int) -> str:
        """Return the name of the image or LED of frame `index`."""

    def sample_requests(self) -> Sequence[CaptureRequest]:
        """Return a few requests for auto-exposure."""

    def select_exposure(self, find_exposure: Callable[[Sequence[CaptureRequest]], float]) -> float:
        """Return the run's automatic exposure in seconds. It may change `darks` and `constants`."""
        return find_exposure(self.sample_requests())

    def restore_exposures(self, dataset: Dataset) -> None:
        """When resuming, adopt what `select_exposure` stored in the constants of `dataset`."""
        return

    def compute_fingerprint(self, on_progress: ProgressCallback) -> str:
        """Read all inputs, raising if one is unreadable, and return their digest."""
