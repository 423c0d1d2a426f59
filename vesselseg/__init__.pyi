from .analysis.evaluation import evaluate as evaluate
from .analysis.measurement import measure as measure
from .classical.draft import draft as draft
from .classical.draft import draft_scan as draft_scan
from .errors import InputError as InputError
from .inference.export import export_onnx as export_onnx
from .inference.loading import load_model as load_model
from .inference.model import Model as Model
from .inference.model import Prediction as Prediction
from .inference.prediction import predict as predict
from .preprocessing.pipeline import plan_and_preprocess as plan_and_preprocess
from .progress import set_verbose as set_verbose
from .report.report import write_report as write_report
from .trainers.comparison import compare_runs as compare_runs
from .trainers.training import train as train

__version__: str
from .analysis.measures import measure_mask as measure_mask
