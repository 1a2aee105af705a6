from . import devices as devices
from . import export as export
from .acquisition.run import Run as Run
from .alignment.live_dpc import LiveDpc as LiveDpc
from .bench import Bench as Bench
from .calibration_run import CalibrationRun as CalibrationRun
from .calibration_run import calibrate_from as calibrate_from
from .errors import DeviceError as DeviceError
from .errors import InputError as InputError
from .errors import LabError as LabError
from .export.report import write_report as write_report
from .importers.hints import StackHints as StackHints
from .plan import Plan as Plan
from .profile import Profile as Profile
from .reconstruction.adjustment import adjust_result as adjust_result
from .reconstruction.files import reconstruct as reconstruct
from .reconstruction.reconstructor import reconstructor as reconstructor
from .storage.dataset import Dataset as Dataset
from .storage.torch_dataset import TorchDataset as TorchDataset
from .training import TrainingJob as TrainingJob
from .training import train as train

__version__: str
